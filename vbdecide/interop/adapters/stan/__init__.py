"""Stan: its models, through BridgeStan or CmdStanPy."""
