"""The help desk: its tables and its APIs."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sandbox_runtime.authoring import App, Conflict, Context, Incidental, Indexed, Invalid, Row

desk = App("desk", "Customer support: tickets, customers, refunds and help articles.")

TicketId = Annotated[str, Meta(max_length=20, description="A ticket's id, such as TCK-100.")]
Text = Annotated[str, Meta(min_length=1, max_length=10_000, pattern=r"\S")]
Words = Annotated[str, Meta(max_length=200, description="Words that must all appear.")]
Tag = Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,30}\Z", description="Lower case, with hyphens.")]
Email = Annotated[str, Meta(pattern=r"^[^@\s]+@[^@\s]+\Z", max_length=254)]
Cents = Annotated[int, Meta(ge=1, le=10**9, description="An amount in cents.")]
PageNumber = Annotated[int, Meta(ge=1, le=10**6)]
Priority = Literal["low", "normal", "high", "critical"]
Status = Literal["open", "waiting", "resolved"]
Plan = Literal["free", "team", "enterprise"]
PAGE_SIZE = 25


@desk.table
class Agent(Row):
    name: str
    team: Literal["billing", "technical", "operations"]
    available: bool = True


@desk.table
class Customer(Row):
    id: int
    name: str
    email: Indexed[str]
    company: str
    plan: Plan


@desk.table
class Ticket(Row):
    id: str
    customer_id: Indexed[int]
    subject: str
    body: str
    created_at: datetime
    status: Indexed[Status] = "open"
    priority: Priority = "normal"
    assignee: Indexed[str | None] = None
    tags: tuple[str, ...] = ()
    duplicate_of: str | None = None
    resolved_at: Incidental[datetime | None] = None


@desk.table
class Reply(Row):
    id: int
    ticket_id: Indexed[str]
    author: Literal["support", "customer"]
    message: str
    sent_at: datetime


@desk.table
class Note(Row):
    id: int
    ticket_id: Indexed[str]
    text: str
    written_at: datetime


@desk.table
class Invoice(Row):
    id: int
    customer_id: Indexed[int]
    description: str
    amount_cents: int
    charged_at: datetime


@desk.table
class Refund(Row):
    id: int
    invoice_id: Indexed[int]
    amount_cents: int
    reason: str
    issued_at: datetime


@desk.table
class Article(Row):
    id: str
    title: str
    body: str
    retired: bool = False


class TicketPage(Struct):
    tickets: list[Ticket]
    total: int
    next_page: int | None


class Conversation(Struct):
    replies: list[Reply]
    notes: list[Note]


class Bill(Struct):
    invoice: Invoice
    refunds: list[Refund]


def _unresolved(ctx: Context, ticket_id: str) -> Ticket:
    ticket = ctx.db.get(Ticket, ticket_id)
    if ticket.status == "resolved":
        raise Conflict(f"{ticket_id} is resolved. Reopen it first.")
    return ticket


@desk.api("GET /tickets/{ticket_id}")
def get_ticket(ctx: Context, ticket_id: TicketId) -> Ticket:
    """Show one ticket."""
    return ctx.db.get(Ticket, ticket_id)


@desk.api("GET /tickets")
def list_tickets(
    ctx: Context,
    status: Status | None = None,
    priority: Priority | None = None,
    assignee: str | None = None,
    customer_id: int | None = None,
    query: Words = "",
    page: PageNumber = 1,
) -> TicketPage:
    """List or search tickets, oldest first, 25 to a page."""
    given = {
        "status": status,
        "priority": priority,
        "assignee": assignee,
        "customer_id": customer_id,
    }
    filters = {field: value for field, value in given.items() if value is not None}
    matches = ctx.db.find(Ticket, **filters).search(query, "subject", "body").order_by("created_at")
    total = matches.count()
    tickets = matches.all(limit=PAGE_SIZE, offset=(page - 1) * PAGE_SIZE)
    return TicketPage(tickets, total, page + 1 if page * PAGE_SIZE < total else None)


@desk.api("GET /tickets/{ticket_id}/conversation")
def get_conversation(ctx: Context, ticket_id: TicketId) -> Conversation:
    """Show a ticket's replies and internal notes, oldest first."""
    ctx.db.get(Ticket, ticket_id)
    replies = ctx.db.find(Reply, ticket_id=ticket_id).order_by("sent_at")
    return Conversation(replies.all(), ctx.db.find(Note, ticket_id=ticket_id).all())


@desk.api("PUT /tickets/{ticket_id}/priority")
def set_priority(ctx: Context, ticket_id: TicketId, priority: Priority) -> Ticket:
    """Change a ticket's priority."""
    return ctx.db.update(ctx.db.get(Ticket, ticket_id), priority=priority)


@desk.api("PUT /tickets/{ticket_id}/assignee")
def assign(ctx: Context, ticket_id: TicketId, assignee: str) -> Ticket:
    """Hand a ticket to an available agent, by the name that `list_agents` shows."""
    ticket = ctx.db.get(Ticket, ticket_id)
    if not ctx.db.get(Agent, assignee).available:
        raise Conflict(f"{assignee} is away. Choose an available agent.")
    return ctx.db.update(ticket, assignee=assignee)


@desk.api("POST /tickets/{ticket_id}/replies")
def reply(ctx: Context, ticket_id: TicketId, message: Text) -> Reply:
    """Send the customer a message on a ticket that is not resolved."""
    _unresolved(ctx, ticket_id)
    return ctx.db.add(
        Reply, ticket_id=ticket_id, author="support", message=message, sent_at=ctx.now
    )


@desk.api("POST /tickets/{ticket_id}/notes")
def add_note(ctx: Context, ticket_id: TicketId, text: Text) -> Note:
    """Leave an internal note on a ticket. The customer does not see it."""
    ctx.db.get(Ticket, ticket_id)
    return ctx.db.add(Note, ticket_id=ticket_id, text=text, written_at=ctx.now)


@desk.api("POST /tickets/{ticket_id}/resolve")
def resolve(ctx: Context, ticket_id: TicketId) -> Ticket:
    """Close a ticket that has been answered."""
    ticket = _unresolved(ctx, ticket_id)
    if not ctx.db.exists(Reply, ticket_id=ticket_id, author="support"):
        raise Conflict("Reply to the customer before resolving the ticket.")
    return ctx.db.update(ticket, status="resolved", resolved_at=ctx.now)


@desk.api("POST /tickets/{ticket_id}/reopen")
def reopen(ctx: Context, ticket_id: TicketId) -> Ticket:
    """Open a resolved ticket again."""
    ticket = ctx.db.get(Ticket, ticket_id)
    if ticket.status != "resolved":
        raise Conflict(f"{ticket_id} is not resolved, so it cannot be reopened.")
    return ctx.db.update(ticket, status="open", resolved_at=None, duplicate_of=None)


@desk.api("POST /tickets/{ticket_id}/duplicate")
def mark_duplicate(ctx: Context, ticket_id: TicketId, original_id: TicketId) -> Ticket:
    """Resolve a ticket as a duplicate of another unresolved ticket from the same customer."""
    if ticket_id == original_id:
        raise Invalid("A ticket cannot be a duplicate of itself. Give another `original_id`.")
    ticket, original = _unresolved(ctx, ticket_id), _unresolved(ctx, original_id)
    if ticket.customer_id != original.customer_id:
        raise Conflict("The two tickets are from different customers.")
    return ctx.db.update(ticket, status="resolved", resolved_at=ctx.now, duplicate_of=original_id)


@desk.api("PUT /tickets/{ticket_id}/tags/{tag}")
def add_tag(ctx: Context, ticket_id: TicketId, tag: Tag) -> Ticket:
    """Put a tag on a ticket."""
    ticket = ctx.db.get(Ticket, ticket_id)
    return ctx.db.update(ticket, tags=sorted({*ticket.tags, tag}))


@desk.api("DELETE /tickets/{ticket_id}/tags/{tag}")
def remove_tag(ctx: Context, ticket_id: TicketId, tag: Tag) -> Ticket:
    """Take a tag off a ticket."""
    ticket = ctx.db.get(Ticket, ticket_id)
    if tag not in ticket.tags:
        raise Conflict(f"{ticket_id} has no tag {tag!r}.")
    return ctx.db.update(ticket, tags=sorted(set(ticket.tags) - {tag}))


@desk.api("GET /agents")
def list_agents(ctx: Context) -> list[Agent]:
    """List the people and rotas that tickets can be assigned to."""
    return ctx.db.find(Agent).all()


@desk.api("GET /customers/{customer_id}")
def get_customer(ctx: Context, customer_id: int) -> Customer:
    """Show one customer."""
    return ctx.db.get(Customer, customer_id)


@desk.api("GET /customers")
def search_customers(ctx: Context, query: Words, page: PageNumber = 1) -> list[Customer]:
    """Find customers by name, email or company, 25 to a page."""
    matches = ctx.db.find(Customer).search(query, "name", "email", "company")
    return matches.all(limit=PAGE_SIZE, offset=(page - 1) * PAGE_SIZE)


@desk.api("PUT /customers/{customer_id}/email")
def change_email(ctx: Context, customer_id: int, email: Email) -> Customer:
    """Change the address at which a customer is reached."""
    customer = ctx.db.get(Customer, customer_id)
    holder = ctx.db.find(Customer, email=email.lower()).first()
    if holder and holder.id != customer_id:
        raise Conflict("Another customer has this email address.")
    return ctx.db.update(customer, email=email.lower())


@desk.api("GET /customers/{customer_id}/invoices")
def list_invoices(ctx: Context, customer_id: int) -> list[Bill]:
    """List a customer's invoices with their refunds, oldest first."""
    ctx.db.get(Customer, customer_id)
    invoices = ctx.db.find(Invoice, customer_id=customer_id).order_by("charged_at")
    return [Bill(invoice, ctx.db.find(Refund, invoice_id=invoice.id).all()) for invoice in invoices]


@desk.api("POST /invoices/{invoice_id}/refunds")
def refund(ctx: Context, invoice_id: int, amount_cents: Cents, reason: Text) -> Refund:
    """Pay back part or all of an invoice. A refund cannot be undone."""
    invoice = ctx.db.get(Invoice, invoice_id)
    left = invoice.amount_cents - sum(
        earlier.amount_cents for earlier in ctx.db.find(Refund, invoice_id=invoice_id)
    )
    if amount_cents > left:
        raise Conflict(f"Only {left} cents of this invoice are left to refund.")
    return ctx.db.add(
        Refund, invoice_id=invoice_id, amount_cents=amount_cents, reason=reason, issued_at=ctx.now
    )


@desk.api("GET /articles")
def search_articles(ctx: Context, query: Words = "") -> list[Article]:
    """Search the help articles and support policies, retired ones included."""
    return ctx.db.find(Article).search(query, "title", "body").all()
