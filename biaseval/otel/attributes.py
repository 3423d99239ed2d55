"""Every OpenTelemetry name that biaseval writes or reads.

They are spelled out because the GenAI conventions still move between packages.
"""

SCOPE = "biaseval"

ERROR_TYPE = "error.type"
SERVER_ADDRESS = "server.address"

OPERATION_NAME = "gen_ai.operation.name"
PROVIDER_NAME = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
OUTPUT_TYPE = "gen_ai.output.type"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
