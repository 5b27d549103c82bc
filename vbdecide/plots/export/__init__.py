"""Results and figures as files and text: images, the HTML page, and LaTeX and Markdown tables."""
