import os

from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse

import warmer

app = FastAPI()
revenue = warmer.Reader("schedules").cache("revenue")


@app.get("/revenue/{region}")
def show_revenue(region: str):
    try:
        result = revenue.lookup(region)
    except warmer.Unavailable as error:
        if error.reason != "timeout":
            raise HTTPException(503) from error
        return HTMLResponse("<p>The report is running.</p>", 202, headers={"Refresh": "2"})
    if not result.found:
        raise HTTPException(404)
    frame = result.value
    frame["to date"] = frame["revenue"].cumsum()  # every read has its own copy
    page = f"<h1>Total: {frame['revenue'].sum()}</h1><p>{result.age:.0f} s old</p>{frame.to_html()}"
    return HTMLResponse(page, headers={"X-Source": result.source, "X-Process": str(os.getpid())})
