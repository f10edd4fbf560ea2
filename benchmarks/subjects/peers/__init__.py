"""Other runtimes, each set up as its documentation advises. They run in environments of their own."""

import socket

# Their telemetry is switched off too, but a switch can be renamed, and a missing network cannot be reached.
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    raise SystemExit("peers run only where there is no network but loopback; use `python -m benchmarks --peers`")
