"""The least that an OpenEnv server needs to run Python with state. It runs in the container."""

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Code(Action):
    code: str


class Interpreter(Environment):
    def reset(self, **_):
        self.variables = {}
        return Observation()

    def step(self, action, **_):
        exec(action.code, self.variables)
        return Observation()

    @property
    def state(self):
        return State()


app = create_fastapi_app(Interpreter, Code, Observation)
uvicorn.run(app, host="0.0.0.0", port=8000, log_level="error")
