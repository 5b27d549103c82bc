"""What every table of draws shares, whether it is text, a DataFrame or a columnar file."""
