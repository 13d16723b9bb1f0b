"""npuq's public surface as lines of text, which `surface.txt` pins."""

import typer

from npuq.cli.app import _app


def of_the_api(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {path}"
            yield from (f"{route} gives {status}" for status in operation["responses"])
            yield from (f"{route} takes {each['name']}" for each in operation.get("parameters", []))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"field {name}.{field}" for field in schema.get("properties", {}))
        yield from (f"value {name}.{value}" for value in schema.get("enum", []))


def of_the_commands():
    for name in typer.main.get_command(_app(asked_for="")).commands:
        yield from _of_command(name, typer.main.get_command(_app(asked_for=name)).commands[name])


def _of_command(name, command):
    yield f"command {name}"
    yield from (f"command {name} {flag}" for each in command.params for flag in each.opts + each.secondary_opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _of_command(f"{name} {word}", inner)


def surface(document, settings):
    return {*of_the_api(document), *of_the_commands(), *(f"setting NPUQ_{name.upper()}" for name in settings)}
