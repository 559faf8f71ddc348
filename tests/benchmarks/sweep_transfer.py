"""The bytes that an ops-only sweep reads of MiniLM and Kokoro on the hub, counted at the socket."""

import os
import socket
import ssl

import onnxtool as ot
from onnxtool.core import cleanup
from tests.support import KOKORO, MINILM

received = 0


def count(kind):
    original = kind.recv_into

    def counting(*args):
        global received
        size = original(*args)
        received += size
        return size

    kind.recv_into = counting


def main():
    global received
    os.environ["HF_HUB_CACHE"] = str(cleanup.new_folder())  # a copy on this machine would be read instead
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    count(ssl.SSLSocket)
    count(socket.socket)
    for repository, file in (MINILM, KOKORO):
        size = get_hf_file_metadata(hf_hub_url(repository, file)).size
        received = 0
        result = ot.sweep(f"hf://{repository}/{file}", ops_only=True)
        assert result.ok and received
        print(f"{received / 1e6:.2f} of {size / 1e6:.0f} MB, {received / size:.2%}  {repository}")


if __name__ == "__main__":
    main()
