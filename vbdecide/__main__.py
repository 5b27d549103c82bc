"""Lets ``python -m vbdecide`` stand for the ``vbdecide`` command."""

from vbdecide.cli import main

raise SystemExit(main())
