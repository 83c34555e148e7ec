"""The files of one job, each under the name of its part, such as `model` or `dataset`."""

from collections.abc import Mapping
from typing import BinaryIO

from uace.contract.parts import Part

Files = Mapping[Part, BinaryIO]
