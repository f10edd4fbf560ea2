"""Which models can read a PDF. A text file is sent as text, so every model can read that."""

from .errors import UsageError
from .snapshot import SELF_HOSTED, ModelSpec
from .transcript import UserMessage

_NO_PDFS = ("deepseek", "gemini", "groq", "lmstudio", *SELF_HOSTED)


def check_readable(message: UserMessage, model: ModelSpec) -> None:
    """Refuse a PDF that the model is known not to take. A server that we do not know answers for itself."""
    if not message.files or not message.pdfs:
        return
    server, advice = model.server or model.provider, "send its text as a text/plain File, or use another model"
    if server == "azure" and model.dialect == "chat_completions":
        advice = "set model.api_mode to responses"
    elif server not in _NO_PDFS and not (model.gpt and model.gpt < (4, 0)) and "gpt-oss" not in model.name:
        return
    raise UsageError(f"{model.name} at {server} cannot read the PDF {message.pdfs[0].name!r}: {advice}")
