"""What people read: reports, certificates, exports, and the data behind each page."""
