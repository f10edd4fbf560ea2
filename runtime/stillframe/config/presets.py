"""What each `model.provider` stands for."""

from typing import Literal, NamedTuple

Dialect = Literal["chat_completions", "anthropic_messages", "responses"]


class Preset(NamedTuple):
    base_url: str
    key_variable: str = ""
    api_mode: Dialect = "chat_completions"
    # The variables that the provider's own SDK takes its address from, each with the URL that its value goes into.
    addresses: tuple[tuple[str, str], ...] = ()


_BEDROCK = "https://bedrock-mantle.{}.api.aws/anthropic"
_FOUNDRY = "https://{}.services.ai.azure.com/anthropic"

PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic_messages", (("ANTHROPIC_BASE_URL", "{}"),)
    ),
    "openai": Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "responses", (("OPENAI_BASE_URL", "{}"),)),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": Preset("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "azure": Preset("", "AZURE_OPENAI_API_KEY", "responses", (("AZURE_OPENAI_ENDPOINT", "{}/openai/v1"),)),
    "bedrock": Preset(
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        "anthropic_messages",
        (("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "{}"), ("AWS_REGION", _BEDROCK), ("AWS_DEFAULT_REGION", _BEDROCK)),
    ),
    "foundry": Preset(
        "",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "anthropic_messages",
        (("ANTHROPIC_FOUNDRY_BASE_URL", "{}"), ("ANTHROPIC_FOUNDRY_RESOURCE", _FOUNDRY)),
    ),
    "custom": Preset(""),
    "local": Preset(""),
    "simulator": Preset(""),
}
