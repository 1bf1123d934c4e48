"""How an API refuses a call. The agent reads the message, and the call changes nothing."""


class Refusal(Exception):
    code = "refused"
    status = 400


class Unauthorized(Refusal):
    code = "unauthorized"
    status = 401


class Forbidden(Refusal):
    code = "forbidden"
    status = 403


class NotFound(Refusal):
    code = "not_found"
    status = 404


class Conflict(Refusal):
    code = "conflict"
    status = 409


class Invalid(Refusal):
    code = "invalid_arguments"
    status = 422
