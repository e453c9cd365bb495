"""A Wagtail site that indexes pages, paginates a search, and prints the results as JSON.

Django's settings are global, so it runs as a process. Standard input has the options.
"""

import json
import sys

import django
from django.conf import settings
from django.core.management import call_command
from django.core.paginator import Paginator


def configure_django(gateway_url, engine_url, index_prefix):
    backend = {
        "BACKEND": "wagtail.search.backends.opensearch3",
        "INDEX_PREFIX": index_prefix,
        "AUTO_UPDATE": False,
        "ATOMIC_REBUILD": True,
    }
    applications = ["django.contrib.auth", "django.contrib.contenttypes", "taggit"]
    settings.configure(
        INSTALLED_APPS=[*applications, "wagtail", "wagtail.search"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        # Creating the tables from the models is much faster than running the migrations.
        MIGRATION_MODULES=dict.fromkeys(
            ["auth", "contenttypes", "taggit", "wagtailcore", "wagtailsearch"]
        ),
        LANGUAGE_CODE="en",
        STATIC_URL="/static/",
        WAGTAILSEARCH_BACKENDS={
            "default": backend | {"URLS": [gateway_url]},
            "engine": backend | {"URLS": [engine_url]},  # only searched, for comparison
        },
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)


def search_site(documents, query, page_size):
    from wagtail.models import Locale, Page

    Locale.objects.create(language_code="en")
    root = Page.add_root(title="Root", slug="root")
    for document in documents:
        root.add_child(title=document["text"], slug=document["key"])
    call_command("update_index", backend_name="default", verbosity=0)

    def list_pages(backend):
        paginator = Paginator(Page.objects.live().search(query, backend=backend), page_size)
        return [[result.slug for result in page] for page in paginator]

    return {"gateway": list_pages("default"), "engine": list_pages("engine")}


if __name__ == "__main__":
    options = json.load(sys.stdin)
    configure_django(**options["settings"])
    print(json.dumps(search_site(**options["search"])))
