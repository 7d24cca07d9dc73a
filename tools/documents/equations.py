"""The equations of Word and PowerPoint."""

from xml.etree.ElementTree import Element

from tools.documents.package import value

_PARTS = {"sup": "^({})", "sub": "_({})", "num": "({})/", "den": "({})", "deg": "[{}]", "lim": "_({})"}


def spelled(element: Element) -> str:
    """Spell an equation on one line, as in (a+b)/(2) or x^(2)."""
    if element.tag == "t":
        return element.text or ""
    parts = [spelled(each) for each in element if not each.tag.endswith("Pr")]
    inner = "".join(parts)
    if element.tag == "d":
        signs = {each.tag: each.get("val", "") for each in element.findall("dPr/*")}
        return signs.get("begChr", "(") + signs.get("sepChr", "|").join(parts) + signs.get("endChr", ")")
    if element.tag == "f" and value(element, "fPr/type") == "noBar":
        return " over ".join(part.removesuffix("/") for part in parts)
    if element.tag == "nary":
        return f"{value(element, 'naryPr/chr') or '∫'}{''.join(parts[:-1])}({''.join(parts[-1:])})"
    if element.tag in ("rad", "func"):
        sign = "√" if element.tag == "rad" else ""
        return f"{sign}{''.join(parts[:-1])}({''.join(parts[-1:])})"
    if element.tag in ("acc", "bar"):
        return inner + (value(element, "accPr/chr") or {"acc": "\u0302", "bar": "\u0305"}[element.tag])
    if element.tag in ("m", "eqArr", "mr"):
        return ", ".join(parts) if element.tag == "mr" else f"[{'; '.join(parts)}]"
    return _PARTS.get(element.tag, "{}").format(inner) if inner else ""
