"""API docs, and the `api_docs` app through which agents read them."""

import re
from typing import Annotated, Any

import msgspec

from sandbox_runtime.authoring import App, Context, NotFound
from sandbox_runtime.authoring.apps import Api
from sandbox_runtime.protocol.names import unknown
from sandbox_runtime.protocol.records import ApiDoc, AppDoc

APP_NAME = "api_docs"


class Summary(msgspec.Struct):
    name: str
    description: str


def describe_app(app: App) -> AppDoc:
    return AppDoc(app.name, app.description, [describe(api) for api in app.apis.values()])


def describe(api: Api) -> ApiDoc:
    parameters, response = _schema(api.parameters), _schema(api.hints.get("return", Any))
    return ApiDoc(api.name, api.description, api.method, api.path, parameters, response)


def _schema(hint: Any) -> dict[str, Any]:
    """A JSON schema with its definitions written in place, which is how models read best."""
    [schema], definitions = msgspec.json.schema_components([hint], ref_template="{name}")

    def inline(node: Any, enclosing: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, enclosing) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(name := node.get("$ref"), str):
            if name in enclosing:
                return {"type": "object", "title": name}
            return inline(definitions[name], (*enclosing, name))
        return {key: inline(value, enclosing) for key, value in node.items()}

    return dict(inline(schema, ()))


def _summary(api: Api) -> Summary:
    return Summary(api.name, api.description.partition("\n")[0])


def _words(text: str) -> set[str]:
    return {re.sub("(ing|ed|es|e|s)$", "", word) for word in re.findall(r"[^\W_]+", text.lower())}


def app_for(apps: dict[str, App]) -> App:
    api_docs = App(APP_NAME, "The documentation of every app and API.")

    def every_api() -> dict[str, Api]:
        return {name: api for app in apps.values() for name, api in app.apis.items()}

    @api_docs.api("GET /apps")
    def list_apps(ctx: Context) -> list[Summary]:
        """List the apps."""
        return [Summary(app.name, app.description) for app in apps.values()]

    @api_docs.api("GET /apps/{app}")
    def list_apis(ctx: Context, app: str) -> list[Summary]:
        """List the APIs of one app."""
        if app not in apps:
            raise NotFound(unknown("app", app, apps))
        return [_summary(api) for api in apps[app].apis.values()]

    @api_docs.api("GET /apis/{name}")
    def show_api(ctx: Context, name: str) -> ApiDoc:
        """Show the parameters, response and route of an API, named as `app.api`."""
        apis = every_api()
        if name not in apis:
            raise NotFound(unknown("API", name, apis))
        return describe(apis[name])

    @api_docs.api("GET /search")
    def search(
        ctx: Context, query: str, limit: Annotated[int, msgspec.Meta(ge=1, le=100)] = 10
    ) -> list[Summary]:
        """Find APIs by words in their names and descriptions, best match first."""
        wanted = _words(query)

        def relevance(api: Api) -> int:
            return 3 * len(wanted & _words(api.name)) + len(wanted & _words(api.description))

        matches = sorted(filter(relevance, every_api().values()), key=relevance, reverse=True)
        return [_summary(api) for api in matches[:limit]]

    return api_docs
