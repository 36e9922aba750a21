"""What the user is told: data checks, the card as text, performance standards and the HTML report."""
