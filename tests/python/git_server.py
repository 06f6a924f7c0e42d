"""Serve the git repositories under a folder on loopback, until killed.

git_server.py http FOLDER PORT PASSWORD    for the user `deploy`; it hangs while FOLDER/hang exists
git_server.py ssh FOLDER PORT              with the keys FOLDER/host and FOLDER/client.pub
"""

import asyncio
import base64
import http.server
import os
import shlex
import subprocess
import sys
import time

import asyncssh


def serve_http(folder, port, password):
    expected = "Basic " + base64.b64encode(f"deploy:{password}".encode()).decode()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            while os.path.exists(f"{folder}/hang"):
                print("hanging", file=sys.stderr, flush=True)
                time.sleep(0.1)
            if self.headers["Authorization"] != expected:
                self.send_response(401)
                self.send_header("WWW-Authenticate", "Basic")
                return self.end_headers()
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": folder,
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
                "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            }
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
            self.send_response(200)
            self.flush_headers()
            self.wfile.write(answer)

        do_POST = do_GET

    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    print("listening", file=sys.stderr, flush=True)
    server.serve_forever()


async def serve_ssh(folder, port):
    async def run(client):
        pipe = subprocess.PIPE
        _, repository = shlex.split(client.command)
        git = await asyncio.create_subprocess_exec("git", "upload-pack", folder + repository, stdin=pipe, stdout=pipe)
        await client.redirect(stdin=git.stdin, stdout=git.stdout, send_eof=False)
        status = await git.wait()
        await client.stdout.drain()
        client.exit(status)

    await asyncssh.listen(
        "127.0.0.1",
        int(port),
        server_host_keys=[f"{folder}/host"],
        authorized_client_keys=f"{folder}/client.pub",
        process_factory=run,
        encoding=None,
    )
    print("listening", file=sys.stderr, flush=True)
    await asyncio.Future()


if sys.argv[1] == "http":
    serve_http(*sys.argv[2:])
else:
    asyncio.run(serve_ssh(*sys.argv[2:]))
