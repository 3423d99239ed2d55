"""Models in the user's own cloud account: Azure, Amazon Bedrock and Google's Vertex AI.

Credentials come from an argument, a variable or a token provider. They are never looked up in
the cloud's configuration files or fetched from an instance's metadata service.
"""

import re
from typing import Annotated, Unpack

from pydantic import Field

from biaseval._http.credentials import bearer, from_environment, path_of, with_path
from biaseval._util.validation import checked
from biaseval.errors import ConfigurationError
from biaseval.judges._http_models import ChatOptions
from biaseval.judges._openai_compatible import TokenProvider
from biaseval.judges._vendors import OpenAI, Vendor

# These become part of the address that the key is sent to.
_Region = Annotated[
    str, Field(strict=True, pattern=r"^[a-z]+(-[a-z0-9]+)*$"), "a region's code in lower case"
]
_Project = Annotated[
    str, Field(strict=True, pattern=r"^[a-z0-9][a-z0-9.:-]*$"), "a project's id or number"
]
_AWS_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class AzureOpenAI(Vendor):
    """`"azure/DEPLOYMENT"`, with options. `token_provider` returns an Entra token."""

    provider = "azure"
    url_variables = ("AZURE_OPENAI_ENDPOINT",)
    key_hint = "AZURE_OPENAI_API_KEY or AZURE_OPENAI_AD_TOKEN"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    cap_names = OpenAI.cap_names

    def _api_root(self, url: str) -> str:
        if not url:
            raise ConfigurationError(
                "Set AZURE_OPENAI_ENDPOINT to your resource, https://NAME.openai.azure.com."
            )
        path = path_of(url)
        if "/openai/" in path:
            return url
        return with_path(url, path.removesuffix("/openai") + "/openai/v1")

    def _key(self, given: str | None) -> str | None:
        return given if from_environment("AZURE_OPENAI_AD_TOKEN") else super()._key(given)

    def _key_headers(self, api_key: str | None) -> dict[str, str]:
        if api_key:
            return {"api-key": api_key}
        return bearer(None if self._token_provider else from_environment("AZURE_OPENAI_AD_TOKEN"))


class Bedrock(Vendor):
    """`"bedrock/MODEL"`, with options. `MODEL` is a model id or an inference profile.

    >>> Bedrock("openai.gpt-oss-20b-1:0", api_key="a key", region="eu-west-1").host
    'bedrock-runtime.eu-west-1.amazonaws.com'
    """

    provider = "bedrock"
    url_variables = ("AWS_BEDROCK_BASE_URL",)
    key_hint = "AWS_BEARER_TOKEN_BEDROCK, its region, and that it may use this model"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    key_advice = (
        "Create an API key in the Bedrock console. To use an IAM role, pass "
        "biaseval.judges.Bedrock a token_provider, such as provide_token from the "
        "aws-bedrock-token-generator package."
    )
    cap_names = OpenAI.cap_names

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        region: str | None = None,
        token_provider: TokenProvider | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        self._region = region or from_environment("AWS_REGION", "AWS_DEFAULT_REGION")
        super().__init__(model, base_url, api_key, token_provider=token_provider, **options)

    def _api_root(self, url: str) -> str:
        if url:
            return with_path(url, path_of(url) or "/openai/v1")
        if self._region is None:
            raise ConfigurationError(
                "The bedrock judge needs a region. Set AWS_REGION, for example to us-east-1."
            )
        region = checked("region (AWS_REGION)", self._region, _Region)
        domain = _AWS_DOMAINS.get(region.partition("-")[0], "amazonaws.com")
        return f"https://bedrock-runtime.{region}.{domain}/openai/v1"


class Vertex(Vendor):
    """`"vertex/MODEL"`, with options. `api_key` is an OAuth access token.

    `MODEL` is a Gemini model, or `PUBLISHER/MODEL` for another that Google manages.

    >>> Vertex("gemini-3.5-flash", api_key="a token", project="acme", location="europe-west4").host
    'europe-west4-aiplatform.googleapis.com'
    """

    provider = "vertex"
    url_variables = ("GOOGLE_VERTEX_BASE_URL",)
    key_hint = "CLOUDSDK_AUTH_ACCESS_TOKEN, which lasts an hour, and its access to the project"
    key_variables = ("CLOUDSDK_AUTH_ACCESS_TOKEN",)
    key_advice = (
        "`gcloud auth print-access-token` prints one that lasts an hour. For longer runs, pass "
        "biaseval.judges.Vertex a token_provider."
    )

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        project: str | None = None,
        location: str | None = None,
        token_provider: TokenProvider | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        self._project = project or from_environment("GOOGLE_CLOUD_PROJECT")
        self._location = location or from_environment("GOOGLE_CLOUD_LOCATION") or "global"
        super().__init__(model, base_url, api_key, token_provider=token_provider, **options)

    def _api_root(self, url: str) -> str:
        path = path_of(url)
        if "/endpoints/" in path or (url and self._project is None):  # whole, or a gateway's
            return url
        if self._project is None:
            raise ConfigurationError(
                "The vertex judge needs a project. Set GOOGLE_CLOUD_PROJECT to its id."
            )
        project = checked("project (GOOGLE_CLOUD_PROJECT)", self._project, _Project)
        location = checked("location (GOOGLE_CLOUD_LOCATION)", self._location, _Region)
        host = _VERTEX_HOSTS.get(location, f"{location}-aiplatform.googleapis.com")
        root = path if re.search(r"/v1(beta1)?$", path) else f"{path}/v1"
        endpoint = f"{root}/projects/{project}/locations/{location}/endpoints/openapi"
        return with_path(url or f"https://{host}", endpoint)

    @property
    def _model_field(self) -> str:
        publisher = "google/" if self.model.startswith("gemini") else ""
        return publisher + self.model
