"""A throwaway certificate authority, and one certificate for loopback servers and their clients."""

import atexit
import functools
import shutil
import subprocess
import tempfile


@functools.cache
def certificates(names="DNS:localhost,IP:127.0.0.1"):
    """The paths `ca`, `cert` and `key`. Other `names` get another authority."""
    folder = tempfile.mkdtemp(prefix="warmer-test-tls-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    request = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for options in (
        "-subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign",
        "-subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
    ):
        subprocess.run(f"{request} {options}".split(), cwd=folder, check=True, capture_output=True)
    return {name: f"{folder}/{name}.pem" for name in ("ca", "cert", "key")}
