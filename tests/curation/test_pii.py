import ipaddress
import random
import time

import pyarrow as pa
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from data_assets.curation.builtin.pii import redact_pii


def redacted(*texts):
    once = redact_pii(pa.array(texts, pa.large_string()))
    assert redact_pii(once) == once
    return once.to_pylist()


# Joined here, so that no scanner takes them for real ones.
KEYS = [
    "AK" + "IA" + "Q7" * 8,
    "gh" + "p_" + "aB3" * 12,
    "github" + "_pat_" + "aB3_" * 20,
    "gl" + "pat-" + "aB3-x" * 4,
    "xo" + "xb-" + "1234567890-" * 2 + "aB3" * 8,
    "AI" + "za" + "aB3_x" * 7,
    "sk" + "_live_" + "aB3" * 8,
    "sk" + "-proj-" + "aB3_-x" * 20,
    "hf" + "_" + "aB" * 17,
    ".".join(["ey" + "J" + "aB3" * 6, "ey" + "J" + "aB3" * 9, "aB3_" * 10]),
]
FOUND = dict.fromkeys(KEYS, "<SECRET>") | {
    "jane.o'neil+news@mail.example.co.uk": "email@example.com",
    "jürgen@müller.example": "email@example.com",
    "8.8.4.4": "192.0.2.1",
    "093.184.216.034": "192.0.2.1",
    "2606:4700::1111": "2001:db8::1",
    "2A00:1450:4001:81b:0:0:0:200e": "2001:db8::1",
}


@pytest.mark.parametrize("place", ["{}", "See {}.", "'{}'", "x={0},{0}", "联系{}谢谢", "[{}]:80", "{}: no", r"a\n{}\n"])
def test_only_the_private_part_is_replaced(place):
    assert redacted("", *map(place.format, FOUND)) == ["", *map(place.format, FOUND.values())]


def test_look_alikes_stay():
    texts = [
        "10.0.0.1 127.0.0.1 192.168.1.1 224.0.0.1 255.255.255.0 fe80::1 ::1 ::ffff:10.0.0.1 2001:db8::7",
        "v1.2.3.4, version 1.2.3.4, 1.3.6.1.4.1, 300.1.1.1\n4.2.1.3. A heading",
        "std::vector a[2000::2] b[2000:3000:2] 2024:01:02 12:30:45 00:1a:2b:3c:4d:5e",
        "@handle.name logo@2x.png lodash@4.17.21 a @ b.c user@localhost",
        "task-" + "a" * 40 + " sk-learn-is-a-library-for-machine-learning-in-python " + "0f" * 20,
        'START = "-----BEGIN RSA ' + 'PRIVATE KEY-----"\nEND = "-----END RSA ' + 'PRIVATE KEY-----"',
    ]
    assert redacted(*texts) == texts


def test_an_address_goes_if_it_is_public():
    chance = random.Random(0)
    addresses = [ipaddress.IPv4Address(chance.getrandbits(32)) for _ in range(2000)]
    addresses += [ipaddress.IPv6Address(0x2A011 << 108 | chance.getrandbits(n % 108)) for n in range(500)]
    for address, text in zip(addresses, redacted(*map(str, addresses)), strict=True):
        is_public = address.is_global and not address.is_multicast
        assert text == ({4: "192.0.2.1", 6: "2001:db8::1"}[address.version] if is_public else str(address))


@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL", "OpenSSH"])
def test_private_keys_go_whole(form):
    locked = serialization.BestAvailableEncryption(b"a") if form[0] == "T" else serialization.NoEncryption()
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(serialization.Encoding.PEM, getattr(serialization.PrivateFormat, form), locked)
    pem = pem.decode().strip()
    copies = [pem.replace("\n", end) for end in ("\n", "\r\n  ", "\\n", '\\n" +\n"')] + [pem.rsplit("\n", 2)[0]]
    assert redacted(*(f"A {copy}. B" for copy in copies)) == ["A <SECRET>. B"] * len(copies)


def test_a_named_aws_secret_goes():
    name = "aws_secret" + "_access_key = "
    assert redacted(name + "aB3/" * 10) == [name + "<SECRET>"]


@pytest.mark.parametrize(
    "unit", ["a", "a.", "@a", "a@a-", "1.", "2a00:", "-eyJ", "-----BEGIN " + "PRIVATE KEY----- A: "]
)
def test_time_is_linear(unit):
    start = time.process_time()
    (text,) = redacted(unit * (500_000 // len(unit)) + " a@b.org 8.8.8.8 2606:4700::1")
    assert text.endswith(" email@example.com 192.0.2.1 2001:db8::1")
    assert time.process_time() - start < 5  # Quadratic time would be minutes.
