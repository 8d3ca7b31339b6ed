import asyncio
import math
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

import warmer


class Contact(BaseModel):
    name: str
    email: str


reader = warmer.AsyncReader("schedules")
contacts = reader.cache("contact", type=Contact)
plans = reader.cache("plan")


@asynccontextmanager
async def lifespan(app):
    async with reader:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/{tenant}/contacts/{id}")
async def show_contact(tenant: str, id: int, response: Response):
    contact, plan = await asyncio.gather(contacts.lookup((tenant, id)), plans.get(tenant))
    if contact.value is None or plan is None:
        raise HTTPException(404)
    response.headers.update({"X-Source": contact.source, "X-Process": str(os.getpid())})
    return {"contact": contact.value, "tier": plan["tier"]}


@app.post("/{tenant}/changed", status_code=204)
async def webhook(tenant: str):
    await reader.invalidate_tag(f"tenant:{tenant}")


@app.exception_handler(warmer.Unavailable)
async def unavailable(request, error):
    wait = math.ceil(error.retry_after or 1)
    return JSONResponse({"reason": error.reason}, 503, headers={"Retry-After": str(wait)})
