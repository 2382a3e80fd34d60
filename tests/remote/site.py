"""A client and its hosts in a mount namespace, where the accounts, the home folder and /etc/ssh are the test's own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import GUARD, ROOT, until
from tests.support.sshd import QUICK, UID, Sshd, free_port, listens, make_key

PASSWORD = "123456"

_HASH = "$6$gpuyard$hhBxY3uoVL3joow7bUdc/F0BN7wjVcWm19BRB6mSps/KzlP6c7fwxRC0Xf0Y111wxpgAR.MMl6.PPnm142uF50"
_ENTER = 'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/etc" /etc/ssh && exec "$@"'


def need(program, package):
    if not (path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip(f"needs {program} (Debian: {package})")
    return path


class Site:
    """Every host admits alice and bob, with the keys `good`, `locked`, `rsa`, `pem` and `token`."""

    def __init__(self, folder):
        if os.geteuid() != 0 or sys.platform != "linux":
            pytest.skip("accounts of its own need a mount namespace, and so root on Linux")
        if not (token := os.environ.get("GPUYARD_TEST_SECURITY_KEY")):
            pytest.skip("needs OpenSSH's sk-dummy.so in GPUYARD_TEST_SECURITY_KEY")
        self.folder, self.keys, self.home = folder, folder / "keys", folder / "home"
        self.wrap = ["unshare", "--mount", "sh", "-c", _ENTER, str(folder)]
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "SHELL": "/bin/sh", "SSH_SK_PROVIDER": token}
        self.env |= {"PYTHONPATH": f"{GUARD}:{ROOT}", "KRB5_CONFIG": f"{folder}/krb5.conf"}
        self.env |= {"KRB5CCNAME": f"{folder}/no-ticket", "KRB5_KTNAME": f"{folder}/keytab"}
        self.servers, self._ending = {}, contextlib.ExitStack()

    def start(self):
        for folder in (self.keys, self.home, self.folder / "etc"):
            folder.mkdir()
        shells = dict.fromkeys(("alice", "bob", "bob+lab"), "/bin/sh")
        shells |= {"tcsh": need("tcsh", "tcsh"), "fish": need("fish", "fish")}
        accounts = [f"root:x:0:0::{self.home}:/bin/sh", "sshd:x:101:65534::/run/sshd:/bin/false"]
        accounts += [f"{name}:{_HASH}:{UID}:{UID}::/:{shell}" for name, shell in shells.items()]
        (self.folder / "passwd").write_text("\n".join(accounts) + "\n")
        need("nc", "netcat-openbsd")
        self._make_keys()
        self._start_realm()
        self._start_servers()
        self._start_agent("agent", ["good"])
        self._start_agent("crowded", [*(f"other{number}" for number in range(7)), "unlocked"])
        self._start_agent("certified-agent", ["certified"])
        probe = [*self.wrap, sys.executable, "-P", str(Path(__file__).with_name("probe.py"))]
        self._probe = subprocess.Popen(probe, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._ending.callback(self._probe.communicate)

    def close(self):
        self._ending.close()

    def fill(self, text):
        """`{main}` is that host's port, `{main_key}` its key, `{keys}` the folder of keys, and `{site}` its parent."""
        names = {name: server.port for name, server in self.servers.items()}
        names |= {f"{name}_key": server.host_key for name, server in self.servers.items()}
        names |= {f"{name}_pub": (self.keys / f"{name}.pub").read_text().strip() for name in ("ca", "other0", "rsa")}
        return text.format(keys=self.keys, site=self.folder, **names)

    def arrange(self, files):
        """Files of ~/.ssh, or with `etc/` of /etc/ssh. A value of `<NAME` copies that key."""
        shutil.rmtree(self.home / ".ssh", ignore_errors=True)
        for old in (self.folder / "etc").iterdir():
            old.unlink()
        known = "".join(server.known_hosts_line() for server in self.servers.values())
        for name, text in ({"known_hosts": known} | files).items():
            path = self.folder / name if name.startswith("etc/") else self.home / ".ssh" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text.startswith("<"):
                shutil.copy(self.keys / text[1:], path)
            else:
                path.write_text(self.fill(text) + "\n")

    def ssh(self, *arguments, env=None):
        command = [*self.wrap, "ssh", "-o", "BatchMode=yes", *arguments]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, env=self.env | (env or {}), start_new_session=True, **options)

    def gpuyard(self, host, client, line, env=None, **stack):
        request = {"host": host, "client": client, "line": line, "env": self.env | (env or {}), "stack": stack}
        print(json.dumps(request), file=self._probe.stdin, flush=True)
        return json.loads(self._probe.stdout.readline())

    def sign_ins(self):
        return {name: (one.folder / "sshd.log").read_text().count("Accepted ") for name, one in self.servers.items()}

    def _run(self, *command, env=None):
        subprocess.run(command, cwd=self.keys, env=self.env | (env or {}), check=True, capture_output=True)

    def _spawn(self, *command, env=None):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = self._ending.enter_context(subprocess.Popen(command, env=self.env | (env or {}), **quiet))
        self._ending.callback(process.terminate)

    def _make_keys(self):
        for name in ("good", "unlocked", "ca", "certified", "host", *(f"other{number}" for number in range(7))):
            make_key(self.keys / name)
        for name, kind in {"rsa": "rsa -b 2048", "pem": "ecdsa -m PKCS8", "token": "ed25519-sk"}.items():
            self._run("ssh-keygen", "-N", "", "-f", name, "-t", *kind.split())
        for name in ("locked", "bare"):  # the second has no .pub beside it
            shutil.copy(self.keys / "unlocked", self.keys / name)
            self._run("ssh-keygen", "-p", "-a", "1", "-N", PASSWORD, "-f", name)
        shutil.copy(self.keys / "unlocked.pub", self.keys / "locked.pub")
        shutil.copyfile(self.keys / "good", self.keys / "exposed")
        (self.keys / "exposed").chmod(0o644)
        self._run("ssh-keygen", "-s", "ca", "-I", "user", "-n", "alice", "certified.pub")
        self._run("ssh-keygen", "-s", "ca", "-I", "host", "-h", "-n", "127.0.0.1", "host.pub")
        admitted = [(self.keys / f"{name}.pub").read_text() for name in ("good", "locked", "rsa", "pem", "token")]
        (self.folder / "authorized").write_text("".join(admitted))

    def _start_realm(self):
        port, folder = free_port(), self.folder
        (folder / "krb5.conf").write_text(
            "[libdefaults]\ndefault_realm = LAB\ndns_lookup_kdc = false\ndns_canonicalize_hostname = false\n"
            f'qualify_shortname = ""\n[realms]\nLAB = {{\nkdc = 127.0.0.1:{port}\nkdc_listen = 127.0.0.1:{port}\n'
            f"kdc_tcp_listen = 127.0.0.1:{port}\ndatabase_name = {folder}/kdb\nkey_stash_file = {folder}/stash\n}}\n"
        )
        kdc = {"KRB5_KDC_PROFILE": self.env["KRB5_CONFIG"]}
        self._run(need("kdb5_util", "krb5-kdc"), "create", "-s", "-P", PASSWORD, env=kdc)
        for name in ("alice", "host/localhost"):
            for request in (["addprinc", "-randkey"], ["ktadd", "-k", f"{folder}/keytab"]):
                self._run(need("kadmin.local", "krb5-admin-server"), *request, name, env=kdc)
        self._spawn(need("krb5kdc", "krb5-kdc"), "-n", env=kdc)
        until(lambda: listens("127.0.0.1", port))
        self._run(need("kinit", "krb5-user"), "-k", "-c", f"{folder}/ticket", "alice")

    def _start_servers(self):
        common = {
            "AuthorizedKeysFile": self.folder / "authorized",
            "TrustedUserCAKeys": self.keys / "ca.pub",
            "ExposeAuthInfo": "yes",
            "KexAlgorithms": QUICK,
        }
        kinds = {
            "main": {},
            "second": {"HostKey": self.keys / "rsa"},
            "gate": {},
            "inner": {},
            "factor": {"PasswordAuthentication": "yes", "AuthenticationMethods": "publickey,password"},
            "twice": {"AuthenticationMethods": "publickey,publickey"},
            "certified": {"HostKey": self.keys / "host", "HostCertificate": self.keys / "host-cert.pub"},
            "kerberos": {"GSSAPIAuthentication": "yes", "GSSAPIStrictAcceptorCheck": "no"},
            "chacha": {"Ciphers": "chacha20-poly1305@openssh.com"},
        }
        wrap = ["env", *(f"{name}={self.env[name]}" for name in ("KRB5_CONFIG", "KRB5_KTNAME")), *self.wrap]
        env = {"PATH": "/usr/bin:/bin"}  # the tests' own Python may be closed to other users
        for name, settings in kinds.items():
            server = Sshd(self.folder / name, self.keys / "good", env=env, wrap=wrap, **common | settings)
            os.chown(server.folder / "home", UID, UID)
            self._ending.callback(server.stop)
            self.servers[name] = server

    def _start_agent(self, name, keys):
        self._spawn("ssh-agent", "-D", "-a", self.folder / name)
        until((self.folder / name).exists)
        self._run("ssh-add", *keys, env={"SSH_AUTH_SOCK": str(self.folder / name)})
