"""HTTP/1.1 responses, from bytes and without I/O. httptools does the parsing; this adds the limits and the endings."""

import httptools

MAX_FRAMING_BYTES = 128 * 1024  # of headers, trailers and the like, between two pieces of a body


class BadResponseError(OSError):
    """The server sent something other than one whole HTTP response."""


class ResponseParser:
    """Parses the responses of one connection. Call `expect` before each."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # httptools calls the `on_` attributes
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # each is a danger only to those who pass messages on
            lenient_chunked_length=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self.expect()

    def expect(self) -> None:
        self.status = 0  # until the whole head has come
        self.headers: dict[str, str] = {}
        self.complete = self.keep_alive = False
        self._framing = 0

    def feed(self, data: bytes) -> bytes:
        """Return the part of the body that is in these bytes."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.complete:
                raise BadResponseError(f"its answer is not valid HTTP ({error})") from None
            self.keep_alive = False
        body = b"".join(self._pieces)
        self._pieces.clear()
        self._framing = 0 if body else self._framing + len(data)
        if self._framing > MAX_FRAMING_BYTES:
            raise BadResponseError(f"its headers are over the limit of {MAX_FRAMING_BYTES // 1024} KiB")
        return body

    def feed_end(self) -> None:
        """Note that the server has closed the connection. That completes only a body with no other framing."""
        self.keep_alive = False
        if not self.status:
            raise BadResponseError("the server closed it without an answer")
        if not self.complete and self.headers.keys() & {"content-length", "transfer-encoding"}:
            raise BadResponseError("the server closed it in the middle of its answer")
        self.complete = True

    def on_message_begin(self) -> None:
        if self.complete:
            raise BadResponseError("a second response to one request")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # or it is a trailer
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # an interim response is followed by the real one
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.keep_alive = True, self._parser.should_keep_alive()
