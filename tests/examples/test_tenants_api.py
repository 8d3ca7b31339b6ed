import json

from tests.support import HttpOrigin
from tests.support.fleet import ROOT

WORKERS = 2
CRM = ROOT / "examples" / "tenants_api" / "crm"


def test_the_workers_share_one_budget_and_a_webhook_reaches_them_all(example):
    files = {f"/{path.relative_to(CRM)}": json.loads(path.read_text()) for path in CRM.rglob("*.json")}
    with HttpOrigin(files, retry_after=30) as crm:
        api = example("tenants_api", CRM_URL=crm.url)
        api.start_uvicorn(WORKERS)

        for tenant in ("acme", "globex"):
            api.until_each_has_a_copy(WORKERS, f"/{tenant}/contacts/1")
        assert sorted(call.path for call in crm.calls) == sorted(files)

        files["/acme/contacts/1.json"]["name"] = "Reception"
        files["/acme/plan.json"]["tier"] = "platinum"
        assert api.http.post("/acme/changed").status_code == 204
        changed = {"contact": {"name": "Reception", "email": "desk@acme.example"}, "tier": "platinum"}
        api.until_each(WORKERS, "/acme/contacts/1", lambda reply: reply.json() == changed)
        api.until_each_has_a_copy(WORKERS, "/globex/contacts/1")
        assert [crm.count(f"/{tenant}/plan.json") for tenant in ("acme", "globex")] == [2, 1]

        # Timed from before the first request, so that a busy machine can only lengthen it.
        began = crm.calls[-1].at
        replies = api.get_all([f"/acme/contacts/{id}" for id in range(100, 120)])
        assert {reply.status_code for reply in replies} == {404}
        assert crm.calls[-1].at - began > 1.5
        assert crm.peak_concurrency <= 2

        crm.mode = "429"
        refused = api.http.get("/acme/contacts/200")
        assert (refused.status_code, refused.json()) == (503, {"reason": "throttled"})
        assert refused.headers["Retry-After"] == "30"
        replies = api.get_all([f"/acme/contacts/{id}" for id in range(201, 213)])
        assert {reply.status_code for reply in replies} == {503}
        assert [call.mode for call in crm.calls].count("429") == 1
        assert api.http.get("/acme/contacts/1").json() == changed
