"""Images and texts in event files from any writer. Each is read on demand."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2

from traindeck.events.records import read_record

MediaKind = Literal["images", "text"]


@dataclass(frozen=True)
class Media:
    """The images or texts that were logged under one tag."""

    kind: MediaKind
    tag: str
    locations: dict[int, tuple[Path, int]]
    """The file and byte offset of each step's last record."""

    @property
    def steps(self) -> list[int]:
        return sorted(self.locations)

    def read_blobs(self, step: int) -> list[bytes]:
        """Return the encoded images or UTF-8 texts of `step`. TensorFlow may log several at one step."""
        path, offset = self.locations[step]
        with suppress(OSError, DecodeError), path.open("rb") as file:
            for value in event_pb2.Event.FromString(read_record(file, offset) or b"").summary.value:
                if value.tag == self.tag and value.HasField("image"):
                    return [value.image.encoded_image_string]
                if value.tag == self.tag:
                    # A tensor of images starts with their width and height.
                    return list(value.tensor.string_val[2 if self.kind == "images" else 0 :])
        return []

    def decode_steps(self) -> dict[int, list[Any]]:
        """Return each step's values, as strings or Pillow images."""
        from PIL import Image

        return {
            step: [
                blob.decode(errors="replace") if self.kind == "text" else Image.open(io.BytesIO(blob))
                for blob in self.read_blobs(step)
            ]
            for step in self.steps
        }
