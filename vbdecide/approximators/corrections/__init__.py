"""Methods that build on a variational fit: corrections, other targets and bounds."""
