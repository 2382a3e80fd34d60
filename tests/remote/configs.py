"""SSH configs as people have them, each with what should come of it. `Site.fill` explains the braces."""

import re
import subprocess
from dataclasses import dataclass, field

_VERSION = subprocess.run("ssh -V", shell=True, capture_output=True, text=True).stderr
HAS_LOCALNETWORK = [*map(int, re.findall(r"\d+", _VERSION)[:2])] >= [9, 4]


@dataclass(frozen=True)
class Case:
    """`config` has `;` for a line's end. `result` is part of the reason for the client, or of the error."""

    config: str
    result: str = "Fabric, "
    host: str = "gpu"
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    master: str = ""  # the arguments with which one is opened first


def to(port="main", address="127.0.0.1"):
    return f"Host gpu; HostName {address}; Port {{{port}}}; User alice"


KEY = "IdentityFile {keys}/good"
GPU = f"{to()}; {KEY}"
GATE = f"Host gate; HostName 127.0.0.1; Port {{gate}}; User bob; {KEY}"
AGENT, CROWDED = {"SSH_AUTH_SOCK": "{site}/agent"}, {"SSH_AUTH_SOCK": "{site}/crowded"}
MAIN = "[127.0.0.1]:{main} {main_key}"
NO_KEYS = {"known_hosts": ""}
REFUSED, UNKNOWN, UNREADABLE = (
    "did not let alice sign in",
    "host key of gpu is not known",
    "cannot read your SSH config",
)

CONNECTING = {
    # Syntax
    "plain": Case(GPU),
    "no config": Case("", host="bob@127.0.0.1:{second}", files={"id_ed25519": "<good"}),
    "comments": Case(f"Host gpu # lab; HostName 127.0.0.1 # new; Port {{main}} # moved; User bob # me; {KEY}"),
    "equals, case and quotes": Case(f'hOST=gpu;hostname = "127.0.0.1";\tPORT={{main}};user "bob"; {KEY}'),
    "CRLF": Case(GPU.replace(";", "\r;")),
    "the first value wins": Case(f"Host g*; User bob; {GPU}; Port {{second}}"),
    "negated pattern": Case(f"Host * !gpu; User bob; Port {{second}}; {GPU}"),
    "the stack's user and port": Case(GPU, host="bob@gpu:{second}"),
    "%h in HostName": Case(
        f"Host local; HostName %hhost; Port {{main}}; User bob; HostKeyAlias a; {KEY}",
        host="local",
        files={"known_hosts": "a {main_key}"},
    ),
    "Include": Case("Include conf.d/*", files={"conf.d/lab": GPU}),
    "Include within a block": Case(f"Host other; Include more; {GPU}", files={"more": "Host *; User bob"}),
    "IgnoreUnknown": Case(f"IgnoreUnknown UseKeychain; UseKeychain yes; {GPU}"),
    "RHEL's system file": Case(
        GPU,
        files={
            "etc/ssh_config": "Include /etc/ssh/50-redhat.conf",
            "etc/50-redhat.conf": "Match final all; Include /etc/ssh/policy; GSSAPIAuthentication yes",
            "etc/policy": "Ciphers aes256-gcm@openssh.com,aes256-ctr; MACs hmac-sha2-256-etm@openssh.com",
        },
    ),
    "Match final": Case(f"Host gpu; HostName 127.0.0.1; {KEY}; Match final host 127.0.0.1; Port {{second}}; User bob"),
    "Match exec": Case(f'Match exec false; Port 1; Match exec "test %n = gpu"; User bob; {GPU}'),
    "Match user": Case(f"Match user bob originalhost gpu localuser root; Port {{second}}; {GPU}", host="bob@gpu"),
    "Match canonical": Case(
        f"CanonicalizeHostname yes; Host gpu; HostName 127.0.0.1; {KEY}; Match canonical; User bob; Port {{second}}"
    ),
    # Keys
    "agent": Case(to(), env=AGENT),
    "agent that is gone": Case(GPU, env={"SSH_AUTH_SOCK": "{site}/gone"}),
    "IdentitiesOnly, eighth in the agent": Case(
        f"{to()}; IdentitiesOnly yes; IdentityFile {{keys}}/locked", env=CROWDED
    ),
    "a named key comes first": Case(f"{to()}; IdentityFile {{keys}}/bare", env=CROWDED),
    "IdentityFile is a public key": Case(
        f"{to()}; IdentitiesOnly yes; IdentityFile ~/.ssh/k.pub", env=CROWDED, files={"k.pub": "<locked.pub"}
    ),
    "the agent before a file": Case(f"{to()}; IdentityFile {{keys}}/rsa", env=AGENT),
    "IdentityAgent": Case(f'{to()}; IdentityAgent "~/../agent"', env=CROWDED),
    "IdentityAgent in a variable": Case(f"{to()}; IdentityAgent $VAULT", env={"VAULT": "{site}/agent"}),
    "tokens in IdentityFile": Case(f'{to()}; IdentityFile "%d/.ssh/%r at %h"', files={"alice at 127.0.0.1": "<rsa"}),
    "PubkeyAcceptedAlgorithms": Case(f"{GPU}; IdentityFile {{keys}}/rsa; PubkeyAcceptedAlgorithms rsa-sha2-512"),
    "two keys are required": Case(f"{to('twice')}; {KEY}; IdentityFile {{keys}}/rsa"),
    "PKCS#8": Case(f"{to()}; IdentityFile {{keys}}/pem", "cannot use one of your keys"),
    "hardware key": Case(f"{to()}; IdentityFile {{keys}}/token; SecurityKeyProvider $SSH_SK_PROVIDER", "in hardware"),
    "user certificate": Case(f"{to()}; IdentityFile {{keys}}/certified", "you have a certificate"),
    "user certificate in the agent": Case(f"{to()}; IdentityAgent {{site}}/certified-agent", "you have a certificate"),
    "Kerberos": Case(
        f"{to('kerberos', 'localhost')}; GSSAPIAuthentication yes",
        "Kerberos",
        files={"known_hosts": "localhost {kerberos_key}"},
        env={"KRB5CCNAME": "{site}/ticket"},
    ),
    "a ticket that is handed on, though a key would do": Case(
        f"{to('kerberos', 'localhost')}; {KEY}; GSSAPIAuthentication yes; GSSAPIDelegateCredentials yes",
        "GSSAPIDelegateCredentials",
        files={"known_hosts": "localhost {kerberos_key}"},
        env={"KRB5CCNAME": "{site}/ticket"},
    ),
    # Host keys
    "known without its port": Case(GPU, files={"known_hosts": "127.0.0.1 {main_key}"}),
    "patterns and damage": Case(GPU, files={"known_hosts": "junk;# note;other,[127.0.0.?]:* {main_key} a comment"}),
    "known by its second key": Case(f"{to('second')}; {KEY}", files={"known_hosts": "[127.0.0.1]:{second} {rsa_pub}"}),
    "GlobalKnownHostsFile": Case(f"{GPU}; GlobalKnownHostsFile /etc/ssh/lab", files={**NO_KEYS, "etc/lab": MAIN}),
    "UserKnownHostsFile": Case(f'{GPU}; UserKnownHostsFile /no "~/.ssh/my %r"', files={**NO_KEYS, "my alice": MAIN}),
    "host certificate": Case(
        f"{to('certified')}; {KEY}", "vouches", files={"known_hosts": "@cert-authority * {ca_pub}"}
    ),
    "KnownHostsCommand": Case(
        f"{GPU}; KnownHostsCommand /bin/cat %d/.ssh/lab", "KnownHostsCommand", files={**NO_KEYS, "lab": MAIN}
    ),
    # The way there
    "ProxyJump": Case(f"{GPU}; ProxyJump gate; {GATE}"),
    "tokens in ProxyJump": Case(f"{GPU}; ProxyJump %r@%h:{{gate}}; Host *; {KEY}"),
    "a plus in the jump host's user": Case(f"{GPU}; ProxyJump bob+lab@gate; {GATE}"),
    "two jumps": Case(f"{GPU}; ProxyJump gate,ssh://alice@127.0.0.1:{{inner}}; {GATE}; Host *; {KEY}"),
    "a jump host's own jump": Case(
        f"{GPU}; ProxyJump [127.0.0.1]:{{inner}}; {GATE}; ProxyJump none; Host 127.*; ProxyJump gate; User bob; {KEY}"
    ),
    "ProxyCommand with $HOME": Case(f"{GPU}; ProxyCommand sh $HOME/.ssh/via %h %p", files={"via": 'exec nc "$@"'}),
    "ProxyCommand with the stack's port": Case(f"{GPU}; ProxyCommand nc %h %p", host="gpu:{second}"),
    "ProxyCommand with ssh": Case(f"{GPU}; ProxyCommand ssh -W %h:%p gate; {GATE}"),
    "ProxyUseFdpass": Case(f"{GPU}; ProxyCommand nc -F %h %p; ProxyUseFdpass yes", "ProxyUseFdpass"),
    "BindAddress": Case(f"{GPU}; BindAddress 127.0.0.9", "BindAddress"),
    "a cipher that Paramiko lacks": Case(f"{to('chacha')}; {KEY}", "no algorithm in common"),
    "only a MAC that Paramiko lacks": Case(f"{GPU}; MACs umac-128-etm@openssh.com", "no algorithm in common"),
    "settings for people": Case(f"{GPU}; Compression yes; LogLevel QUIET; RequestTTY yes; LocalForward {{gate}} a:1"),
    "ControlMaster that is closed": Case(f"{GPU}; ControlPath {{site}}/cm-%C"),
    "ControlMaster that is open": Case(
        f"{to()}; ControlPath {{site}}/cm-%C", "ControlMaster is open", master="-i {keys}/good gpu"
    ),
    "ControlMaster of the jump host": Case(
        f"{GPU}; ProxyJump gate; Host gate; HostName 127.0.0.1; Port {{gate}}; User bob; ControlPath {{site}}/cm-%C",
        "ControlMaster is open (to gate)",
        master="-i {keys}/good gate",
    ),
}

FAILING = {
    "a misspelt option": Case(f"{GPU}; Prot 22", UNREADABLE),
    "a host that is down": Case(GPU, "Cannot reach gpu:1 at 127.0.0.1:1: Connection refused", host="gpu:1"),
    "AddressFamily": Case(f"{GPU}; AddressFamily inet6", "Cannot reach gpu"),
    "no key": Case(to(), REFUSED),
    "too many keys": Case(GPU, "Too many authentication failures", env={"SSH_AUTH_SOCK": "{site}/crowded"}),
    "IdentitiesOnly hides the agent": Case(
        f"{to()}; IdentitiesOnly yes; IdentityFile {{keys}}/other0", REFUSED, env=AGENT
    ),
    "IdentityFile hides the default": Case(
        f"{to()}; IdentityFile {{keys}}/other0", REFUSED, files={"id_ed25519": "<good"}
    ),
    "IdentityAgent none": Case(f"{to()}; IdentityAgent none", REFUSED, env=AGENT),
    "a passphrase": Case(f"{to()}; IdentityFile {{keys}}/locked", REFUSED),
    "a key that others may read": Case(f"{to()}; IdentityFile {{keys}}/exposed", REFUSED),
    "PubkeyAuthentication no": Case(f"{GPU}; PubkeyAuthentication no", REFUSED),
    "a second factor": Case(f"{to('factor')}; {KEY}", "keep a ControlMaster open"),
    "Kerberos without a ticket": Case(f"{to('kerberos')}; GSSAPIAuthentication yes", REFUSED),
    "no common cipher": Case(f"{to('chacha')}; {KEY}; Ciphers aes128-ctr", "cannot agree"),
    "an unknown host key": Case(GPU, UNKNOWN, files=NO_KEYS),
    "another key without the port": Case(GPU, UNKNOWN, files={"known_hosts": "127.0.0.1 {other0_pub}"}),
    "a changed host key": Case(
        GPU, "has changed", files={"known_hosts": "[127.0.0.1]:{main} {other0_pub};127.0.0.1 {main_key}"}
    ),
    "a revoked host key": Case(GPU, "is revoked", files={"known_hosts": f"{MAIN};@revoked * {{main_key}}"}),
    "RevokedHostKeys": Case(f"{GPU}; RevokedHostKeys /etc/ssh/bad", "is revoked", files={"etc/bad": "{main_key}"}),
    "another authority": Case(
        f"{to('certified')}; {KEY}", UNKNOWN, files={"known_hosts": "@cert-authority * {other0_pub}"}
    ),
    "an unknown jump host": Case(
        f"{GPU}; ProxyJump gate; {GATE}", "key of gate is not known", files={"known_hosts": MAIN}
    ),
    "a jump host that refuses": Case(f"{GPU}; ProxyJump carol@gate; {GATE}", "gate did not let carol"),
    "down behind a jump host": Case(f"{GPU}; ProxyJump gate; {GATE}", "Cannot reach gpu:1", host="gpu:1"),
    "a ProxyCommand that fails": Case(f"{GPU}; ProxyCommand false", "Cannot reach gpu"),
}

_AWAY = f"Match localnetwork 192.0.2.0/24; Port {{second}}; {GPU}"
if HAS_LOCALNETWORK:
    CONNECTING["Match localnetwork"] = Case(_AWAY)
else:
    FAILING["Match localnetwork"] = Case(_AWAY, UNREADABLE)

# Plain `ssh` connects with these, to a host that it has not verified.
UNVERIFIED = {
    "no checking": Case(f"{GPU}; StrictHostKeyChecking no; UserKnownHostsFile /dev/null", "`ssh.known_hosts`"),
    "accept-new": Case(f"{GPU}; StrictHostKeyChecking accept-new", UNKNOWN, files=NO_KEYS),
    "localhost": Case(f"{GPU}; NoHostAuthenticationForLocalhost yes", UNKNOWN, files=NO_KEYS),
    "a jump host": Case(
        f"{GPU}; ProxyJump gate; {GATE}; StrictHostKeyChecking no",
        "key of gate is not known",
        files={"known_hosts": MAIN},
    ),
}
