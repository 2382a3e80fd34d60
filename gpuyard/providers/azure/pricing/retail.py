"""What a node costs now, by Azure's retail price list. It needs no sign-in."""

import contextlib
import http.client
import json
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any, Literal

from gpuyard.frozen import frozen
from gpuyard.providers.azure.pricing.estimate import node_extras, vm_price
from gpuyard.spec.azure import AzureStack
from gpuyard.spec.azure.sizes import prices_of

FRESH_S = 6 * 3600
_MAX_PAGES = 10


@frozen
class Price:
    usd_per_hour: float  # the VM, its disk and its address
    source: Literal["stack", "retail", "catalog"]


def price_of(stack: AzureStack, pool_name: str, size: str, spot: bool, cache: Path) -> Price | None:
    """The pool may since have left the stack, or have changed its size."""
    pool = stack.pools.get(pool_name)
    is_current = pool is not None and (stack.size_of(pool_name).name, pool.spot) == (size, spot)
    extras = node_extras(stack, pool_name) if pool else 0
    if pool and is_current and pool.price:
        return Price(pool.price + extras, "stack")
    if retail := _retail(stack, size, cache).get("spot" if spot else "regular"):
        return Price(retail + extras, "retail")
    listed = vm_price(stack, pool_name) if is_current else prices_of(size).get(stack.location)
    return Price(listed + extras, "catalog") if listed else None


def _retail(stack: AzureStack, size: str, cache: Path) -> dict[str, float]:
    file = cache / f"{stack.location}-{urllib.parse.quote(size, safe='')}.json"
    with contextlib.suppress(OSError, ValueError):
        if 0 <= time.time() - file.stat().st_mtime < FRESH_S:
            return dict(json.loads(file.read_text()))
    try:
        prices = linux_prices(_items(stack, size))
    except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
        return {}
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(prices))
    return prices


def _items(stack: AzureStack, size: str) -> list[Any]:
    terms = {"serviceName": "Virtual Machines", "priceType": "Consumption", "armRegionName": stack.location}
    wanted = " and ".join(f"{name} eq '{value}'" for name, value in (terms | {"armSkuName": size}).items())
    query = urllib.parse.urlencode(
        {"api-version": "2023-01-01-preview", "$filter": wanted}, quote_via=urllib.parse.quote
    )
    url, items = f"{stack.endpoints.prices}/api/retail/prices?{query}", []
    for _ in range(_MAX_PAGES):
        with urllib.request.urlopen(url, timeout=5) as reply:
            page = json.load(reply)
        items += page["Items"]
        if not (url := page.get("NextPageLink") or "").startswith("https://"):
            break
    return items


def linux_prices(items: list[Any]) -> dict[str, float]:
    """The latest `spot` and `regular` price. The same size is also listed for Windows, Batch and Cloud Services."""
    return {
        "spot" if item["skuName"].endswith(" Spot") else "regular": float(item["retailPrice"])
        for item in sorted(items, key=lambda item: item.get("effectiveStartDate", ""))
        if not item["productName"].endswith(("Windows", " Win", "Cloud Services", "CloudServices"))
        if not item["meterName"].endswith("Low Priority")
        if (item["currencyCode"], item["unitOfMeasure"]) == ("USD", "1 Hour")
    }
