"""What every figure is drawn with: the canvas, labels and marks, and the choice of results."""
