"""A small MCP server over SQLite, on the official SDK. Its database lives in memory, for as long as it runs."""

import asyncio
import sqlite3
from typing import Annotated, Literal

from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

Genre = Literal["adventure", "gothic", "romance", "science fiction"]
BOOKS = [
    ("Frankenstein", "Mary Shelley", "gothic", 7.5, 4),
    ("Dracula", "Bram Stoker", "gothic", 8.0, 2),
    ("Persuasion", "Jane Austen", "romance", 6.5, 7),
    ("North and South", "Elizabeth Gaskell", "romance", 9.0, 3),
    ("The Time Machine", "H. G. Wells", "science fiction", 5.0, 9),
    ("Flatland", "Edwin A. Abbott", "science fiction", 4.5, 5),
    ("Treasure Island", "Robert Louis Stevenson", "adventure", 6.0, 6),
    ("The Call of the Wild", "Jack London", "adventure", 5.5, 1),
]
READ_ONLY = ToolAnnotations(read_only_hint=True)

database = sqlite3.connect(":memory:")
database.row_factory = sqlite3.Row
database.executescript("""
    CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT, author TEXT, genre TEXT, price REAL, stock INTEGER);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, book_id INTEGER REFERENCES books, delivery TEXT, gift_wrap INTEGER);
""")
database.executemany("INSERT INTO books (title, author, genre, price, stock) VALUES (?, ?, ?, ?, ?)", BOOKS)
server = MCPServer("bookshop", instructions="A bookshop. Find books, check the stock and place orders.")


class Book(BaseModel):
    id: int
    title: str
    author: str
    genre: Genre
    price: float
    stock: int


class Shipping(BaseModel):
    delivery: Literal["post", "courier", "collect"] = Field(title="Delivery")
    gift_wrap: bool = Field(False, title="Gift wrap")


@server.tool(annotations=READ_ONLY)
async def find_books(
    genre: Genre | None = None,
    max_price: Annotated[float | None, Field(description="The most that a book may cost.")] = None,
) -> list[Book]:
    """List the books in the shop, cheapest first."""
    query = "SELECT * FROM books WHERE genre = coalesce(?, genre) AND price <= coalesce(?, price) ORDER BY price"
    return [Book(**row) for row in database.execute(query, (genre, max_price))]


@server.tool(annotations=READ_ONLY)
async def get_book(id: int) -> Book:
    """Look up one book."""
    row = database.execute("SELECT * FROM books WHERE id = ?", (id,)).fetchone()
    if row is None:
        raise ToolError(f"There is no book {id}.")
    return Book(**row)


@server.tool(annotations=READ_ONLY)
async def count_stock(ctx: Context, seconds_per_title: float = 0.15) -> str:
    """Walk the shelves and count every copy. This takes a while, and reports its progress."""
    books = database.execute("SELECT title, stock FROM books").fetchall()
    for counted, book in enumerate(books, 1):
        await asyncio.sleep(seconds_per_title)
        await ctx.report_progress(counted, len(books), book["title"])
    return f"{sum(book['stock'] for book in books)} copies of {len(books)} titles"


@server.tool(annotations=READ_ONLY)
async def stock_chart() -> Image:
    """Draw the copies in stock, by genre."""
    genres = database.execute("SELECT genre, sum(stock) FROM books GROUP BY genre ORDER BY 2 DESC").fetchall()
    bars = "".join(
        f'<g transform="translate(100 {24 * place})"><text x="-8" y="14" text-anchor="end">{genre}</text>'
        f'<rect width="{16 * copies}" height="18" rx="3" fill="#4c8bc9"/>'
        f'<text x="{16 * copies + 6}" y="14">{copies}</text></g>'
        for place, (genre, copies) in enumerate(genres)
    )
    frame = 'xmlns="http://www.w3.org/2000/svg" width="400" height="96" font-family="sans-serif" font-size="13"'
    return Image(data=f'<svg {frame} fill="#888">{bars}</svg>'.encode(), format="svg+xml")


async def ask_about_shipping(id: int) -> Elicit[Shipping]:
    return Elicit(f"How should we send {(await get_book(id)).title}?", Shipping)


@server.tool()
async def order(id: int, shipping: Annotated[Shipping, Resolve(ask_about_shipping)]) -> str:
    """Order one copy of a book. The shop asks how to send it."""
    book = await get_book(id)
    if not book.stock:
        raise ToolError(f"{book.title} is sold out.")
    with database:
        database.execute("UPDATE books SET stock = stock - 1 WHERE id = ?", (id,))
        row = (id, shipping.delivery, shipping.gift_wrap)
        number = database.execute("INSERT INTO orders (book_id, delivery, gift_wrap) VALUES (?, ?, ?)", row).lastrowid
    return f"Order {number}: {book.title}, by {shipping.delivery}{', gift-wrapped' if shipping.gift_wrap else ''}"


async def restock(id: int, copies: Annotated[int, Field(gt=0)]) -> Book:
    """Add copies of a book to the stock."""
    with database:
        database.execute("UPDATE books SET stock = stock + ? WHERE id = ?", (copies, id))
    return await get_book(id)


@server.tool()
async def open_stockroom(ctx: Context) -> str:
    """Unlock the staff's tools."""
    if all(tool.name != "restock" for tool in await server.list_tools()):
        server.add_tool(restock)
        await ctx.notify_tools_changed()
    return "The stockroom is open."


if __name__ == "__main__":
    server.run()
