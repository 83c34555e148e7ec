"""The web app's routes. They are for people, so they are no part of the API and may change."""

from fastapi import APIRouter

from uace_service.routes.browser import job_list, job_page, labels, new_job, rules, sign_in

router = APIRouter(include_in_schema=False)
for module in (sign_in, job_list, new_job, job_page, rules, labels):
    router.include_router(module.router)
