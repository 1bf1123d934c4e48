"""The desk's staff, customers and three months of history."""

from datetime import UTC, datetime, timedelta
from typing import Any

from apps import Agent, Article, Customer, Invoice, Plan, Reply, Ticket

from sandbox_runtime.authoring import Context

NOW = datetime(2030, 3, 12, 9, tzinfo=UTC)
CUSTOMERS = 120
TICKETS = 400

TEAMS = {
    "billing": ["amara", "bruno", "chiyo"],
    "technical": ["dmitri", "elif", "farid"],
    "operations": ["on-call"],
}
FIRST_NAMES = "Ana Ben Cleo Dev Esra Finn Gita Hugo Ines Jon Kemi Lars Mei Nico Omar Pia".split()
LAST_NAMES = "Abara Berg Costa Dube Egan Fujii Gross Haddad Ito Joshi Kovac Lund Mora Novak".split()
COMPANIES = (
    "Alder Basalt Cinder Drift Ember Fathom Gable Harbor Indigo Juniper Kestrel Loam".split()
)
PRICES: dict[Plan, int] = {"free": 0, "team": 4_900, "enterprise": 49_900}
ROUTINE = [
    ("billing", "Need a copy of an invoice", "Our accountant wants last month's invoice again."),
    ("billing", "Question about seat pricing", "What would five more seats cost us?"),
    ("billing", "Tax number missing", "Please put our tax number on future invoices."),
    ("technical", "Dashboard loads slowly", "The overview page takes half a minute to appear."),
    ("technical", "Webhook arrives late", "Events reach our endpoint several minutes late."),
    ("technical", "Cannot upload a logo", "The upload stops at ninety percent."),
    ("technical", "Search misses old projects", "Archived projects do not show up in results."),
]
HOW_TO = {
    "Reset two-factor sign-in": "Open Security, choose Reset, and scan the new code.",
    "Export a project as CSV": "Open the project's menu, choose Export, and pick CSV.",
    "Rotate an API key": "Open Developers, create a second key, then revoke the first.",
    "Invite a guest": "Open Members, choose Invite, and set the role to Guest.",
}


def generate(ctx: Context) -> None:
    for team, names in TEAMS.items():
        for name in names:
            ctx.db.add(Agent, name=name, team=team)
    titles = ctx.random.sample(sorted(HOW_TO), len(HOW_TO))
    for number, title in zip(ctx.random.sample(range(100, 500), len(titles)), titles, strict=True):
        ctx.db.add(Article, id=f"KB-{number}", title=title, body=HOW_TO[title])
    customers = [add_customer(ctx) for _ in range(CUSTOMERS)]
    for number in range(TICKETS):
        _add_past_ticket(ctx, f"TCK-{1000 + number}", ctx.random.choice(customers))


def add_customer(ctx: Context, name: str | None = None, plan: Plan | None = None) -> Customer:
    name = name or f"{ctx.random.choice(FIRST_NAMES)} {ctx.random.choice(LAST_NAMES)}"
    plan = plan or ctx.random.choice(sorted(PRICES))
    company = ctx.random.choice(COMPANIES)
    customer = ctx.db.add(Customer, name=name, email="", company=company, plan=plan)
    email = f"{name.replace(' ', '.')}{customer.id}@{company}.example".lower()
    customer = ctx.db.update(customer, email=email)
    day = ctx.random.randint(3, 25)
    for months_ago in (2, 1, 0) if PRICES[plan] else ():
        charged_at = ctx.now - timedelta(days=30 * months_ago + day)
        ctx.db.add(
            Invoice,
            customer_id=customer.id,
            description=f"{plan.title()} plan, from {charged_at:%d %B}",
            amount_cents=PRICES[plan],
            charged_at=charged_at,
        )
    return customer


def add_ticket(ctx: Context, customer: Customer, subject: str, body: str, **fields: Any) -> Ticket:
    """A task's ticket. Its id is drawn, so that the order of ids gives nothing away."""
    while "id" not in fields:
        if not ctx.db.lookup(Ticket, drawn := f"TCK-{ctx.random.randint(200, 999)}"):
            fields["id"] = drawn
    fields.setdefault("created_at", ctx.now - timedelta(minutes=ctx.random.randint(10, 600)))
    return ctx.db.add(Ticket, customer_id=customer.id, subject=subject, body=body, **fields)


def add_reply(ctx: Context, ticket: Ticket, author: str, message: str, sent_at: datetime) -> None:
    ctx.db.add(Reply, ticket_id=ticket.id, author=author, message=message, sent_at=sent_at)


def _add_past_ticket(ctx: Context, ticket_id: str, customer: Customer) -> None:
    team, subject, body = ctx.random.choice(ROUTINE)
    age = timedelta(minutes=ctx.random.randint(6 * 60, 90 * 24 * 60))
    created_at = ctx.now - age
    answered_at = created_at + timedelta(minutes=ctx.random.randint(10, 240))
    status = "resolved" if age.days >= 10 else ctx.random.choice(["open", "open", "waiting"])
    ticket = add_ticket(
        ctx,
        customer,
        subject,
        body,
        id=ticket_id,
        created_at=created_at,
        status=status,
        priority=ctx.random.choice(["low", "normal", "normal", "high"]),
        assignee=ctx.random.choice(TEAMS[team]),
        tags=[team],
        resolved_at=answered_at if status == "resolved" else None,
    )
    if status != "open":
        message = "This is sorted now." if status == "resolved" else "Could you tell us more?"
        add_reply(ctx, ticket, "support", message, answered_at)
