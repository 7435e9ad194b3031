"""The decimal marks. They are apart from the number parser, so that settings can name them without loading Arrow."""

from typing import Literal

DecimalMark = Literal["point", "comma"]
