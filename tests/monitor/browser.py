"""Headless Chromium, driven through its DevTools pipe. It can reach loopback only."""

import itertools
import json
import os
import select
import shutil

from tests.support.process import Process, Service, wait_until

PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

_OPTIONS = (
    "--headless",
    "--no-sandbox",  # which needs privileges that containers lack
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser(Service):
    """One tab. `requests` has every address that it asked for, and `errors` every uncaught exception."""

    def _open(self):
        self.requests, self.errors = [], []
        self._ids, self._unread, self._session = itertools.count(1), b"", {}
        self._commands, self._replies = (self._pipe(name) for name in ("commands", "replies"))
        profile = f"--user-data-dir={self.folder / 'profile'}"
        command = ["sh", "-c", 'exec "$@" 3<commands 4>replies', "sh", PROGRAM, *_OPTIONS, profile]
        scratch = os.environ | {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        self._stack.enter_context(Process(command, self.folder / "log", cwd=self.folder, env=scratch))
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        self.call("Network.enable")
        self.call("Runtime.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def _pipe(self, name):
        os.mkfifo(self.folder / name)
        descriptor = os.open(self.folder / name, os.O_RDWR)
        self._stack.callback(os.close, descriptor)
        return descriptor

    def call(self, method, **params):
        number = next(self._ids)
        command = {"id": number, "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            if message.get("method") == "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
            elif message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"]["exceptionDetails"])
        if "error" in message:
            raise RuntimeError(message["error"])
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            if not select.select([self._replies], [], [], 60)[0]:
                raise TimeoutError(f"Chromium does not answer: {(self.folder / 'log').read_text()[-2000:]}")
            self._unread += os.read(self._replies, 1 << 20)
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait_for("location.protocol == 'http:' && document.readyState == 'complete'")

    def evaluate(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get("value")

    def wait_for(self, script):
        wait_until(lambda: self.evaluate(script), 30, script, ignore=RuntimeError)

    def text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText") or ""

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in self.text(selector), 30, f"{text!r} in {selector}", ignore=RuntimeError)

    def press(self, *keys):
        for key in keys:
            text = {"Enter": "\r", "Tab": ""}.get(key, key)
            event = {"key": key, "windowsVirtualKeyCode": {"Enter": 13, "Tab": 9}.get(key, 0)}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def resize(self, width):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=800,
            deviceScaleFactor=1,
            mobile=False,
        )

    def wait_for_update(self):
        """Until the Caches page shows a later snapshot."""
        before = self.text(".w-head p span")
        wait_until(lambda: self.text(".w-head p span") != before, 30, "an update")
