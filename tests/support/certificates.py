"""A throwaway certificate authority, and one certificate for loopback servers and their clients."""

import atexit
import functools
import shutil
import subprocess
import tempfile


@functools.cache
def certificates():
    """The paths `ca`, `cert` and `key`, made once a process."""
    folder = tempfile.mkdtemp(prefix="warmer-test-tls-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    request = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for options in (
        "-subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign",
        "-subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1",
    ):
        subprocess.run(f"{request} {options}".split(), cwd=folder, check=True, capture_output=True)
    return {name: f"{folder}/{name}.pem" for name in ("ca", "cert", "key")}
