"""Providers' error replies, as `Status` values: `OpenAIErrors.bad_key`, or `GeminiErrors.per_minute(wait=3)`.

A reply with figures in it is a function whose arguments all have defaults. The wording is the provider's, as
users quote it in public issues and logs, some of it shortened. No reply was recorded from a live call, and one
marked "unchecked" was not found in such a source.
"""

import json
import math
import time

from exchange import Status


def go_duration(seconds):
    """12ms, 1.5s or 6m0s, rounded up."""
    milliseconds = math.ceil(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes}m{rest / 1000:g}s" if minutes else f"{rest / 1000:g}s"


def openai(status, message, /, code=None, param=None, kind="invalid_request_error", headers=None, **more):
    error = {"message": message, "type": kind, "param": param, "code": code, **more}
    return Status(status, message, headers or {}, {"error": error})


def azure(status, message, code=None, headers=None):
    return Status(
        status, message, headers or {}, {"error": {"code": code or str(status), "message": message}}
    )


def anthropic(status, message, headers=None, **more):
    kinds = {  # platform.claude.com/docs/en/api/errors
        400: "invalid_request_error",
        401: "authentication_error",
        402: "billing_error",
        403: "permission_error",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error",
        529: "overloaded_error",
    }
    error = {"type": kinds.get(status, "api_error"), "message": message, **more}
    return Status(status, message, headers or {}, {"type": "error", "error": error, "request_id": "req_1"})


def gemini(status, message, name=None, **details):
    names = {
        400: "INVALID_ARGUMENT",
        403: "PERMISSION_DENIED",
        404: "NOT_FOUND",
        429: "RESOURCE_EXHAUSTED",
        503: "UNAVAILABLE",
    }
    error = {"code": status, "message": message, "status": name or names.get(status, "INTERNAL")}
    typed = [{"@type": f"type.googleapis.com/google.rpc.{kind}", **each} for kind, each in details.items()]
    return Status(status, message, body={"error": error | ({"details": typed} if typed else {})})


def openrouter(status, message, **metadata):
    """Headers that matter are repeated in the body's metadata."""
    error = {"message": message, "code": status} | ({"metadata": metadata} if metadata else {})
    return Status(status, message, metadata.get("headers", {}), {"error": error})


def bare(status, message):
    """Ollama's and LM Studio's `error` is a string."""
    return Status(status, message, body={"error": message})


def vllm(status, message, param=None):
    return openai(status, message, status, param, "NotFoundError" if status == 404 else "BadRequestError")


def llamacpp(status, message, kind="server_error", **more):
    return Status(status, message, body={"error": {"code": status, "message": message, "type": kind, **more}})


class OpenAIErrors:
    bad_key = openai(401, "Incorrect API key provided: sk-wr***ong.", "invalid_api_key")
    region = openai(
        403,
        "Country, region, or territory not supported",
        "unsupported_country_region_territory",
        kind="request_forbidden",
    )
    no_credit = openai(
        429,
        "You exceeded your current quota, please check your plan and billing details.",
        "insufficient_quota",
        kind="insufficient_quota",
    )
    credit_exhausted = openai(  # The code is checked, the sentence is not.
        429, "You have no credits remaining.", "credit_balance_exhausted", kind="insufficient_quota"
    )
    unavailable = openai(503, "The server is overloaded or not ready yet.", kind="server_error")  # Unchecked.
    wants_max_completion_tokens = openai(
        400,
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
        "unsupported_parameter",
        "max_tokens",
    )
    thought_too_long = openai(  # Sometimes sent instead of an empty reply that ends by length.
        400,
        "Could not finish the message because max_tokens or model output limit was reached. "
        "Please try again with higher max_tokens.",
    )
    no_schemas = openai(
        400, "Invalid parameter: 'response_format' of type 'json_schema' is not supported with this model."
    )

    @staticmethod
    def unknown_model(model="nothing"):
        message = f"The model `{model}` does not exist or you do not have access to it."
        return openai(404, message, "model_not_found")

    @staticmethod
    def temperature(value=0):
        message = (
            f"Unsupported value: 'temperature' does not support {value} with this model. "
            "Only the default (1) value is supported."
        )
        return openai(400, message, "unsupported_value", "temperature")

    @staticmethod
    def overflow(tokens=1_200_007, limit=922_000):
        message = (
            f"Input tokens exceed the configured limit of {limit} tokens. Your messages resulted in {tokens} "
            "tokens. Please reduce the length of the messages."
        )
        return openai(400, message, "context_length_exceeded", "messages")

    @staticmethod
    def max_tokens(asked=200_000, limit=128_000):
        message = (
            f"max_tokens is too large: {asked}. This model supports at most {limit} completion tokens, "
            f"whereas you provided {asked}."
        )
        return openai(400, message, "invalid_value", "max_tokens")

    @staticmethod
    def schema(why="In context=(), 'propertyNames' is not permitted.", name="answer"):
        return openai(400, f"Invalid schema for response_format '{name}': {why}", param="response_format")

    @staticmethod
    def per_minute(unit="tokens", wait=1.5, limit=30_000, used=29_000, asked=1750):
        message = (
            f"Rate limit reached for gpt in organization org-1 on {unit} per min ({unit[0].upper()}PM): "
            f"Limit {limit}, Used {used}, Requested {asked}. Please try again in {go_duration(wait)}. "
            "Visit https://platform.openai.com/account/rate-limits to learn more."
        )
        headers = {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(math.ceil(wait * 1000))}
        return openai(429, message, "rate_limit_exceeded", kind=unit, headers=headers)

    @staticmethod
    def above_the_minute(asked=38_324, limit=30_000):
        """Only the message tells this from a limit that passes."""
        message = (
            f"Request too large for gpt in organization org-1 on tokens per min (TPM): Limit {limit}, "
            f"Requested {asked}. The input or output tokens must be reduced in order to run successfully. "
            "Visit https://platform.openai.com/account/rate-limits to learn more."
        )
        return openai(429, message, "rate_limit_exceeded", kind="tokens")


class AzureErrors:
    bad_key = azure(401, "Access denied due to invalid subscription key or wrong API endpoint.")
    unavailable = azure(503, "The service is temporarily unable to process your request.")  # Unchecked.
    content_filter = openai(
        400,
        "The response was filtered due to the prompt triggering Azure OpenAI's content management policy. "
        "Please modify your prompt and retry.",
        "content_filter",
        "prompt",
        kind=None,
        status=400,
        innererror={
            "code": "ResponsibleAIPolicyViolation",
            "content_filter_result": {"hate": {"filtered": True, "severity": "high"}},
        },
    )
    no_schemas, thought_too_long = OpenAIErrors.no_schemas, OpenAIErrors.thought_too_long
    overflow, max_tokens = staticmethod(OpenAIErrors.overflow), staticmethod(OpenAIErrors.max_tokens)
    schema = staticmethod(OpenAIErrors.schema)

    @staticmethod
    def unknown_model(model="nothing"):  # Unchecked.
        return azure(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")

    @staticmethod
    def per_minute(unit="tokens", wait=7):
        seconds = math.ceil(wait)
        message = (
            f"Your requests to gpt in East US have exceeded the {'token' if unit == 'tokens' else 'call'} rate "
            f"limit for your current OpenAI S0 pricing tier. Please retry after {seconds} seconds. Please go "
            "here: https://aka.ms/oai/quotaincrease if you would like to further increase the default rate limit."
        )
        return azure(429, message, "RateLimitReached", {"retry-after": str(seconds)})


class AnthropicErrors:
    bad_key = anthropic(401, "invalid x-api-key")
    region = anthropic(403, "Request not allowed", type="forbidden")
    unavailable = anthropic(503, "Service unavailable")  # Unchecked.
    overloaded = anthropic(529, "Overloaded")
    no_credit = anthropic(
        400,
        "Your credit balance is too low to access the Anthropic API. "
        "Please go to Plans & Billing to upgrade or purchase credits.",
    )
    spend_limit = anthropic(  # One that the user set.
        400,
        "You have reached your specified API usage limits. You will regain access on 2027-01-01 at 00:00 UTC.",
    )
    spend_cap = anthropic(  # The tier's: platform.claude.com/docs/en/api/rate-limits#reaching-your-spend-cap
        429,
        "You have reached your API usage limits: your organization has crossed its monthly API usage threshold, "
        "set based on your organization's API tier. You will regain access on 2027-01-01 at 00:00 UTC.",
        details={"error_code": "enforced_spend_limit_reached"},
    )
    old_output_format = anthropic(
        400, "output_format: This field is deprecated. Use 'output_config.format' instead."
    )
    prefill = anthropic(
        400,
        "This model does not support assistant message prefill. The conversation must end with a user message.",
    )
    temperature = anthropic(400, "`temperature` is deprecated for this model.")
    no_schemas = anthropic(400, "'claude-3-haiku-20240307' does not support output format.")  # Unchecked.

    @staticmethod
    def unknown_model(model="nothing"):
        return anthropic(404, f"model: {model}")

    @staticmethod
    def overflow(tokens=1_200_007, limit=1_000_000):
        return anthropic(400, f"prompt is too long: {tokens} tokens > {limit} maximum")

    @staticmethod
    def max_tokens(asked=200_000, limit=128_000):
        message = (
            f"max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens for claude"
        )
        return anthropic(400, message)

    @staticmethod
    def schema(why="output_config.format.schema: Schema type 'oneOf' is not supported"):
        return anthropic(400, why)

    @staticmethod
    def per_minute(unit="tokens", wait=7, limit=40_000):
        what = "input tokens" if unit == "tokens" else unit
        message = f"This request would exceed your organization's rate limit of {limit:,} {what} per minute."
        return anthropic(429, message, {"retry-after": str(math.ceil(wait))})


def _gemini_quota(quota, metric, limit, wait):
    """The first sentence is also OpenAI's for an empty account. `retryDelay` is rounded down."""
    metric = f"generativelanguage.googleapis.com/generate_content_free_tier_{metric}"
    message = (
        "You exceeded your current quota, please check your plan and billing details. For more information on "
        "this error, head to: https://ai.google.dev/gemini-api/docs/rate-limits.\n"
        f"* Quota exceeded for metric: {metric}, limit: {limit}, model: gemini\nPlease retry in {wait:.9f}s."
    )
    violation = {"quotaMetric": metric, "quotaId": f"{quota}-FreeTier", "quotaValue": str(limit)}
    return gemini(
        429, message, QuotaFailure={"violations": [violation]}, RetryInfo={"retryDelay": f"{int(wait)}s"}
    )


class GeminiErrors:
    invalid_argument = gemini(400, "Request contains an invalid argument.")  # As for a complex schema.
    bad_key = gemini(
        400,
        "API key not valid. Please pass a valid API key.",
        ErrorInfo={"reason": "API_KEY_INVALID", "domain": "googleapis.com"},
    )
    region = gemini(400, "User location is not supported for the API use.", "FAILED_PRECONDITION")
    unavailable = gemini(503, "This model is currently experiencing high demand.")
    exhausted = gemini(429, "Resource has been exhausted (e.g. check quota).")  # python-genai issue 2065.
    no_credit = gemini(
        429,
        "Your prepayment credits are depleted. Please go to AI Studio at https://ai.studio/projects to manage "
        "your project and billing.",
    )
    # The daily quota may come with a short delay, after which it is still used up.
    per_day = _gemini_quota("GenerateRequestsPerDayPerProjectPerModel", "requests", 20, 20.5)
    no_schemas = gemini(400, "JSON mode is not enabled for models/gemma-3-27b-it")  # Unchecked.
    blocked_prompt = Status(  # google-genai's GenerateContentResponse.prompt_feedback.
        200,
        body={
            "promptFeedback": {"blockReason": "PROHIBITED_CONTENT"},
            "usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 9},
        },
    )

    @staticmethod
    def unknown_model(model="nothing"):
        message = (
            f"models/{model} is not found for API version v1beta, or is not supported for generateContent."
        )
        return gemini(404, message)

    @staticmethod
    def overflow(tokens=None, limit=1_048_576):
        return gemini(400, f"The input token count exceeds the maximum number of tokens allowed {limit}.")

    @staticmethod
    def max_tokens(asked=100_000, limit=65_536):
        message = (
            f"Unable to submit request because it has a maxOutputTokens value of {asked} but the supported "
            f"range is from 1 (inclusive) to {limit + 1} (exclusive). Update the value and try again."
        )
        return gemini(400, message)

    @staticmethod
    def schema(why="The specified schema produces a constraint that has too many states for serving."):
        return gemini(400, why)

    @staticmethod
    def per_minute(unit="requests", wait=37.4, limit=5):
        if unit == "tokens":
            return _gemini_quota(
                "GenerateContentInputTokensPerModelPerMinute", "input_token_count", limit, wait
            )
        return _gemini_quota("GenerateRequestsPerMinutePerProjectPerModel", "requests", limit, wait)


def _openrouter_limit(message, limit, wait, **metadata):
    reset = math.ceil((time.time() + wait) * 1000)
    headers = {"X-RateLimit-Limit": str(limit), "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(reset)}
    return openrouter(429, f"Rate limit exceeded: {message}", headers=headers, **metadata)


class OpenRouterErrors:
    bad_key = openrouter(401, "User not found.")  # Unchecked.
    unavailable = openrouter(503, "Service unavailable")  # Unchecked.
    no_credit = openrouter(
        402,
        "Insufficient credits. This account never purchased credits. Make sure your key is on the correct "
        "account or org, and if so, purchase more at https://openrouter.ai/settings/credits",
        limit_source="openrouter_credits",
    )
    budget = openrouter(
        403,
        "Budget limit exceeded (weekly limit). Contact your org admin.",
        limit_source="openrouter_guardrail_budget",
    )
    guardrail = openrouter(403, "Request blocked: prompt injection patterns detected")
    data_policy = openrouter(
        404,
        "No endpoints available matching your guardrail restrictions and data policy. "
        "Configure: https://openrouter.ai/settings/privacy",
    )
    upstream_limit = openrouter(
        429,
        "Provider returned error",
        raw="openai/gpt is temporarily rate-limited upstream. Please retry shortly.",
        provider_name="OpenAI",
        limit_source="upstream_provider_shared_pool",
    )
    inside_a_200 = Status(200, body=openrouter(502, "Provider returned error", provider_name="OpenAI").body)

    @staticmethod
    def upstream(status=OpenAIErrors.thought_too_long):
        """Another provider's error, passed on as text."""
        raw = json.dumps(status.body)
        return openrouter(status.code, "Provider returned error", raw=raw, provider_name="OpenAI")

    no_schemas = upstream(OpenAIErrors.no_schemas)

    @staticmethod
    def schema(why="In context=(), 'propertyNames' is not permitted.", name="answer"):
        return OpenRouterErrors.upstream(OpenAIErrors.schema(why, name))

    @staticmethod
    def unknown_model(model="nothing"):
        return openrouter(400, f"{model} is not a valid model ID")

    @staticmethod
    def overflow(tokens=1_200_007, limit=1_050_000, asked=4096):
        message = (
            f"This endpoint's maximum context length is {limit} tokens. However, you requested about "
            f"{tokens + asked} tokens ({tokens} of text input, {asked} in the output). "
            "Please reduce the length of either one."
        )
        return openrouter(400, message)

    @staticmethod
    def max_tokens(asked=2_000_000, limit=1_050_000):
        return OpenRouterErrors.overflow(10, limit, asked)

    @staticmethod
    def in_flight(wait=120):
        """It passes as soon as other calls end, whatever the wait says. aiosbrain/aios-team-brain, PR 658."""
        return openrouter(
            402,
            "This request would exceed your available credits given your current in-flight requests. "
            "Retry after in-flight requests settle, or add credits.",
            reason="in_flight_budget_exhausted",
            limit_source="openrouter_in_flight_budget",
            headers={"Retry-After": str(wait)},
        )

    @staticmethod
    def can_only_afford(affordable=2666, asked=4096):
        """can1357/oh-my-pi, issue 9569."""
        message = (
            f"This request requires more credits, or fewer max_tokens. You requested up to {asked} tokens, but "
            f"can only afford {affordable}. To increase, visit https://openrouter.ai/settings/credits"
        )
        return openrouter(402, message, limit_source="openrouter_credits")

    @staticmethod
    def cannot_afford_prompt(tokens=11_207, affordable=7412):
        message = f"Prompt tokens limit exceeded: {tokens} > {affordable}."
        return openrouter(402, message, limit_source="openrouter_credits")

    @staticmethod
    def per_minute(wait=30, limit=8):
        message = f"limit_rpm/openai/gpt. High demand - limited to {limit} requests per minute. Please retry shortly."
        return _openrouter_limit(message, limit, wait)

    @staticmethod
    def per_day(wait=40_000):
        """Gitlawb/openclaude, issue 936."""
        message = "free-models-per-day. Add 10 credits to unlock 1000 free model requests per day"
        return _openrouter_limit(message, 50, wait, limit_source="openrouter_free_tier_daily")

    @staticmethod
    def moderation(text="Invalid API key"):
        message = 'openai/gpt requires moderation on OpenAI. Your input was flagged for "harassment".'
        return openrouter(403, message, reasons=["harassment"], flagged_input=text, provider_name="OpenAI")


class OllamaErrors:
    bad_schema = bare(500, "invalid JSON schema in format")
    bad_key = bare(401, "unauthorized")  # Only the hosted service has keys. Unchecked.
    unavailable = bare(503, "server busy, please try again.  maximum pending requests exceeded")  # Unchecked.

    @staticmethod
    def unknown_model(model="nothing"):
        return bare(404, f"model '{model}' not found")

    @staticmethod
    def overflow(tokens=8889, limit=4096):
        """Only with `truncate: false`: llama.cpp's whole error, as a string."""
        return bare(400, json.dumps(LlamaCppErrors.overflow(tokens, limit).body, separators=(",", ":")))

    @staticmethod
    def schema(why="invalid JSON schema in format"):  # Unchecked.
        return bare(500, why)


class VLLMErrors:
    bad_key = bare(401, "Unauthorized")  # Unchecked.
    unavailable = Status(503, "Service Unavailable")

    @staticmethod
    def unknown_model(model="nothing"):
        return vllm(404, f"The model `{model}` does not exist.", "model")

    @staticmethod
    def overflow(tokens=None, limit=8192, asked=4096):
        """The count of input tokens is only the least that would not fit, whatever the prompt's size."""
        message = (
            f"This model's maximum context length is {limit} tokens. However, you requested {asked} output "
            f"tokens and your prompt contains at least {limit - asked + 1} input tokens, for a total of at "
            f"least {limit + 1} tokens. Please reduce the length of the input prompt or the number of "
            "requested output tokens."
        )
        return vllm(400, message, "input_tokens")

    @staticmethod
    def max_tokens(asked=16_384, limit=8192):
        message = (
            f"max_tokens={asked} cannot be greater than max_model_len=max_total_tokens={limit}. "
            f"Please request fewer output tokens. (parameter=max_tokens, value={asked})"
        )
        return vllm(400, message, "max_tokens")

    @staticmethod
    def older_max_tokens(asked=4096, limit=32_768, tokens=30_850):
        message = (
            f"'max_tokens' or 'max_completion_tokens' is too large: {asked}. This model's maximum context "
            f"length is {limit} tokens and your request has {tokens} input tokens ({asked} > {limit} - {tokens})."
        )
        return vllm(400, message)

    @staticmethod
    def schema(why="The provided JSON schema contains features not supported by xgrammar."):  # Unchecked.
        return vllm(400, why)

    @staticmethod
    def echo(text="Invalid API key"):
        """FastAPI's validation error, which repeats what it was sent."""
        where = ("body", "messages", 0, "content")
        error = {"type": "value_error", "loc": where, "msg": "Input should be a valid string", "input": text}
        return vllm(400, f"1 validation error:\n  {error}")


class LMStudioErrors:
    bad_key = openai(401, "Malformed LM Studio API token provided.", "invalid_api_key")  # Unchecked.
    unavailable = Status(503, "Service Unavailable")
    json_object = bare(400, "'response_format.type' must be 'json_schema' or 'text'")

    @staticmethod
    def unknown_model(model="nothing"):
        message = f'Invalid model identifier "{model}". Please specify a valid downloaded model.'
        return openai(400, message, "model_not_found", "model")

    @staticmethod
    def overflow(tokens=5228, limit=4096):
        message = (
            "The number of tokens to keep from the initial prompt is greater than the context length "
            f"(n_keep: {tokens}>= n_ctx: {limit}). Try to load the model with a larger context length."
        )
        return bare(400, message)


class LlamaCppErrors:
    bad_key = llamacpp(401, "Invalid API Key", "authentication_error")  # Unchecked.
    unavailable = llamacpp(503, "Loading model", "unavailable_error")  # Unchecked.

    @staticmethod
    def overflow(tokens=9214, limit=8192):
        message = f"request ({tokens} tokens) exceeds the available context size ({limit} tokens), try increasing it"
        return llamacpp(400, message, "exceed_context_size_error", n_prompt_tokens=tokens, n_ctx=limit)

    @staticmethod
    def schema(why="JSON schema conversion failed"):  # Unchecked.
        return llamacpp(400, why, "invalid_request_error")
