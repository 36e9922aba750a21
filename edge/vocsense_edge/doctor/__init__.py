"""`vocsense edge doctor`: checks of a box, each with a remedy for what it finds."""
