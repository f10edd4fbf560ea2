"""An MCP server over stdio that sends what the official package would not let it. `careless_server.py TOOLS_JSON`.

It lists those tools. A call returns its argument `result` as the whole result, or else its arguments as text.
"""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    match request:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"name": "careless", "version": "1"}
            answer = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
        case {"method": "tools/list"}:
            answer = {"result": {"tools": json.loads(sys.argv[1])}}
        case {"method": "tools/call", "params": {"arguments": given}}:
            answer = {"result": given.get("result") or {"content": [{"type": "text", "text": json.dumps(given)}]}}
        case _:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
