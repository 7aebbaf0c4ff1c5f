"""Links each public name in a page's `code` to its reference, so that pages stay plain Markdown."""

from docutils import nodes
from sphinx.util.nodes import make_refnode


def link_names(app, doctree, page):
    targets = {
        entry_name.rpartition(".")[2]: entry
        for entry_name, entry in app.env.domains["py"].objects.items()
        if entry.objtype in ("class", "function", "exception") and not entry.aliased
    }
    del targets["compare"]  # It is also a command and an extra.
    for literal in list(doctree.findall(nodes.literal)):
        name = literal.astext().partition("(")[0]
        if name in targets and isinstance(literal.parent, nodes.paragraph):
            entry = targets[name]
            link = make_refnode(app.builder, page, entry.docname, entry.node_id, literal.deepcopy())
            literal.replace_self(link)


def setup(app):
    app.connect("doctree-resolved", link_names)
    return {"parallel_read_safe": True}
