"""The three codecs: for plain values, for a declared type, and around the user's own."""

from collections.abc import Callable
from functools import partial
from sys import getsizeof
from types import ModuleType
from typing import Any

from msgspec.msgpack import Decoder

from warmer.codec import copying
from warmer.codec.annotations import form_of
from warmer.codec.compression import MARK, expand, shrink
from warmer.codec.conversions import drained
from warmer.codec.extensions import LEAVES, unpack
from warmer.codec.forms import Form
from warmer.codec.limits import TOO_DEEP, Misfit, NotPlain
from warmer.codec.object_packing import pack, pack_objects
from warmer.codec.packing import pack_plain
from warmer.errors import InvalidValue
from warmer.keys.classes import qualified_name

_body = Decoder(bytes | None).decode


def _unreadable(error: Exception) -> InvalidValue:
    """Other errors' messages may quote the value, so only their type is given."""
    cause = error if isinstance(error, Misfit) else type(error).__name__
    return InvalidValue(f"cannot read the stored value: {cause}")


class Codec:
    """Stores the values that need no declared type. Safe to share between threads.

    `shape` describes what a codec expects, and changes when stored values would no longer suit it.
    """

    shape = ""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._pack: Callable[[Any], bytes] = pack_plain
        self._unpack: Callable[[bytes], Any] = unpack

    def encode(self, value: Any, plain_only: bool = False) -> bytes:
        """The payload for a value. Raises InvalidValue unless it can be decoded again.

        With `plain_only`, a codec that has no shape also refuses what a reader needs a library for.
        """
        try:
            try:
                return shrink(self._pack(value))
            except NotPlain:
                if plain_only or self.shape:
                    raise
            return shrink(self._pack_objects(value))
        except Misfit as misfit:
            raise InvalidValue(f"cannot store {misfit}") from misfit.__cause__
        except RecursionError:
            raise InvalidValue(f"cannot store value: {TOO_DEEP}") from None
        except Exception as error:
            problem = f"type {type(value).__qualname__} failed to convert with {type(error).__name__}"
            raise InvalidValue(f"cannot store value: {problem}") from error

    def _pack_objects(self, value: Any) -> bytes:
        """Keeps each part in its type. Failing that, converts to the annotation's collections."""
        try:
            return pack_objects(value)
        except Misfit:
            if not self._form.converts:
                raise
        return pack(self._form.convert(self._whole(value)))

    def _whole(self, value: Any) -> Any:
        return drained(value) if self._form.takes_items else value

    def decode(self, payload: bytes) -> Any:
        """The value in a payload. Raises InvalidValue if there is none."""
        try:
            return self._unpack(payload if payload[0] != MARK else expand(payload))
        except Exception as error:
            raise _unreadable(error) from None

    def copier(self, payload: bytes) -> tuple[copying.Copy, int]:
        """A function that gives a private copy of the value at each call, and the bytes that it holds."""
        try:
            return self._copier(expand(payload))
        except Exception as error:
            raise _unreadable(error) from None

    def _copier(self, packed: bytes) -> tuple[copying.Copy, int]:
        value = self._unpack(packed)
        try:
            return copying.copier(value)
        except copying.Opaque:
            return partial(self._unpack, packed), getsizeof(packed)


class _TypedCodec(Codec):
    def __init__(self, form: Form) -> None:
        self.shape, self._form = form.shape, form
        self._pack, self._unpack = self._dump, self._load

    def _dump(self, value: Any) -> bytes:
        packed = pack(self._form.dump(self._whole(value)))
        self._load(packed)
        return packed

    def _load(self, packed: bytes) -> Any:
        data = unpack(packed)
        return None if data is None else self._form.load(data)


class _CustomCodec(Codec):
    def __init__(self, custom: Any) -> None:
        named = custom if hasattr(custom, "__name__") else type(custom)
        is_module = isinstance(named, ModuleType)
        self._name = named.__name__ if is_module else qualified_name(named)
        if not all(callable(getattr(custom, method, None)) for method in ("encode", "decode")):
            raise InvalidValue(f"the codec {self._name} needs encode(value) -> bytes and decode(bytes)")
        self.shape = f"codec {self._name} version {getattr(custom, 'version', None)}"
        self._custom = custom
        self._pack, self._unpack = self._dump, self._load

    def _dump(self, value: Any) -> bytes:
        if value is None:
            return pack(None)
        try:
            body = self._custom.encode(value)
            if isinstance(body, bytes | bytearray | memoryview):
                body = bytes(body)
                self._custom.decode(body)
                return pack(body)
        except Exception as error:
            problem = f"the codec {self._name} failed on type {type(value).__qualname__}"
            raise Misfit(f"{problem} with {type(error).__name__}") from error
        raise Misfit(f"the codec {self._name} returned {type(body).__qualname__} (encode must return bytes)")

    def _load(self, packed: bytes) -> Any:
        body = _body(packed)
        return None if body is None else self._custom.decode(body)

    def _copier(self, packed: bytes) -> tuple[copying.Copy, int]:
        body = _body(packed)
        value = None if body is None else self._custom.decode(body)
        if type(value) in LEAVES:
            return copying.copier(value)
        return partial(self._custom.decode, body), getsizeof(body)


def make_codec(type: Any = None, custom: Any = None) -> Codec:
    """The codec for a type annotation, or around `custom`, which takes precedence.

    `custom` has `encode(value) -> bytes`, `decode(bytes)` and optionally a `version`.
    """
    if custom is not None:
        return _CustomCodec(custom)
    try:
        form = form_of(type)
    except Misfit as misfit:
        raise InvalidValue(f"cannot cache {misfit}") from None
    return Codec(form) if form.plain else _TypedCodec(form)
