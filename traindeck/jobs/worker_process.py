"""A subprocess that serves requests over a pipe. It exits when its input closes, so it never outlives its owner.

Each request and reply is a line of JSON, followed by the bytes of its arrays.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from traindeck.core.errors import UserError
from traindeck.core.processes import describe_exit, start_module


class WorkerDiedError(UserError):
    pass


class WorkerProcess:
    def __init__(
        self, title: str, module: str, *arguments: object, environment: Mapping[str, str] | None = None
    ) -> None:
        self._title = title
        self.process = start_module(module, *arguments, stdin=True, stdout=True, environment=environment)

    def send_request(self, task: str, **arguments: Any) -> Any:
        """Run one of the worker's tasks, and wait for its result."""
        assert self.process.stdin and self.process.stdout
        with suppress(OSError):
            send_message(self.process.stdin, {"task": task, "arguments": arguments})
        reply = receive_message(self.process.stdout)
        if reply is None:
            raise WorkerDiedError(f"{self._title} {describe_exit(self.process.wait())}.")
        if "error" in reply:
            raise UserError(reply["error"])
        return reply["result"]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()


def send_message(pipe: IO[bytes], message: dict[str, Any]) -> None:
    buffers: list[bytes] = []

    def encode_value(value: Any) -> Any:
        if not hasattr(value, "dtype"):
            return str(value)
        buffers.append(value.tobytes())
        return {"$array": [value.dtype.str, value.shape, value.nbytes]}

    line = json.dumps(message, default=encode_value).encode() + b"\n"
    pipe.writelines([line, *buffers])
    pipe.flush()


def receive_message(pipe: IO[bytes]) -> dict[str, Any] | None:
    """Return the next message, or None once the other end has closed, even in the middle of a message."""

    def decode_value(value: dict[str, Any]) -> Any:
        if "$array" not in value:
            return value
        import numpy as np

        dtype, shape, size = value["$array"]
        if len(content := pipe.read(size)) < size:
            raise EOFError
        return np.frombuffer(content, dtype).reshape(shape)

    with suppress(EOFError):
        if (line := pipe.readline()).endswith(b"\n"):
            return dict(json.loads(line, object_hook=decode_value))
    return None
