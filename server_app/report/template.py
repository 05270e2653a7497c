"""The pages' markup. It is a Python file because Flower's app bundles drop HTML files."""

PAGE = """\
{% from "figures" import plot, heatmap, gallery %}
{% from "tables" import table %}
{% macro show(block) %}
{% if block | kind == "Text" %}
<p class="{{ block.tone }}">{{ block.text }}</p>
{% elif block | kind == "Bullets" %}
<div class="{{ block.tone }}">{% if block.title %}<h3>{{ block.title }}</h3>{% endif %}
<ul>{% for item in block.items %}<li>{{ item }}</li>{% endfor %}</ul></div>
{% elif block | kind == "Row" %}
<div class="row{{ ' tiles' if block.items[0] | kind == 'Tile' else '' }}">
{% for item in block.items %}{{ show(item) }}{% endfor %}</div>
{% elif block | kind == "Tile" %}
<div class="tile{{ ' unseen' if block.unseen else '' }}"><h3>{{ block.label }}</h3>
<b>{{ block.value }}</b>
<div>{% for line in block.details if line %}<p>{{ line }}</p>{% endfor %}</div></div>
{% elif block | kind == "Table" %}{{ table(block, next(switches)) }}
{% elif block | kind == "Plot" %}{{ plot(block) }}
{% elif block | kind == "Gallery" %}{{ gallery(block) }}
{% elif block | kind == "Legend" %}
<ul class="keys legend">{% for name, colour in block.colours %}
<li><i style="background:#{{ colour }}"></i><span>{{ name }}</span></li>{% endfor %}</ul>
{% else %}{{ heatmap(block) }}
{% endif %}
{% endmacro %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="generator" content="{{ kind }}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{{ title }} · {{ kind }}</title>
<style>{{ stylesheet }}</style>
</head>
<body>
<header>
<p class="kind">{{ kind }}</p>
<h1>{{ title }}</h1>
<ul class="facts">{% for fact in facts %}<li>{{ fact }}</li>{% endfor %}</ul>
</header>
<main>
{% for section in sections %}
<section id="{{ section.anchor }}">
<h2>{{ section.title }}</h2>
{% for block in section.blocks %}{{ show(block) }}{% endfor %}
</section>
{% if loop.first %}
<nav aria-label="Sections">
{% for each in sections[1:] %}<a href="#{{ each.anchor }}">{{ each.title }}</a>
{% endfor %}
</nav>
{% endif %}
{% endfor %}
</main>
<footer>Made by FedWild {{ version }}. This file holds \
{{ "real test images" if holds_images else "no image from any site" }}, and loads nothing.
</footer>
</body>
</html>
"""

TABLES = """\
{% macro share(cell) %}
{% set it = cell.estimate %}
{% if it is none %}<td class="share"><span class="faint">n/a</span></td>{% else %}
<td class="share{{ ' unseen' if cell.unseen else '' }}"><b>{{ it.value | percent }}</b>
{% if it.interval %}<small>{{ "%.1f–%.1f" | format(100 * it.low, 100 * it.high) }}</small>
{% endif %}
{% if cell.about %}<small class="about">{{ cell.about }}</small>{% endif %}
<span class="scale">
{% if cell.target is not none %}<u style="left:{{ cell.target | percent }}"></u>{% endif %}
<s style="left:{{ it.low | percent }};width:{{ (it.high - it.low) | percent }}"></s>
<i style="left:{{ it.value | percent }}"></i></span></td>
{% endif %}
{% endmacro %}
{% macro table(block, number) %}
{% set folded = block.rows | length > block.shown + 2 %}
<div class="table">
{% if block.title %}<h3>{{ block.title }}</h3>{% endif %}
{% if folded %}<input type="checkbox" id="all-{{ number }}">{% endif %}
<div class="scrolls"><table>
<thead><tr>{% for head in block.header %}
<th scope="col" class="{{ block.rows[0][loop.index0] | kind | lower }}">{{ head }}</th>
{% endfor %}</tr></thead>
<tbody>
{% for row in block.rows %}
<tr{% if folded and loop.index > block.shown %} class="more"{% endif %}>
{% for cell in row %}
{% if cell | kind == "Share" %}{{ share(cell) }}
{% elif cell | kind == "Name" %}
<td class="name">{{ cell.text }}{% if cell.detail %}<small>{{ cell.detail }}</small>{% endif %}</td>
{% elif cell | kind == "Bar" %}
<td class="bar">{{ cell.text }}<span style="width:{{ cell.share | percent }}"></span></td>
{% else %}<td class="str">{{ cell }}</td>{% endif %}
{% endfor %}
</tr>
{% endfor %}
</tbody></table></div>
{% if folded %}<label for="all-{{ number }}"><span>Show all {{ block.rows | length }}</span>
<span>Show fewer</span></label>{% endif %}
</div>
{% endmacro %}
"""

FIGURES = """\
{% set MARKERS = {
  "circle": "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "square": "M-4-4h8v8h-8z",
  "diamond": "M0-6l6 6-6 6-6-6z", "triangle": "M0-6l5.5 10h-11z", "wedge": "M0 6l5.5-10h-11z",
  "cross": "M-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z"} %}
{% macro marker(style, x, y) %}
<svg x="{{ x }}%" y="{{ y }}%"><path class="marker" d="{{ MARKERS[style.marker] }}"
 fill="{{ style.colour }}"/></svg>
{% endmacro %}
{% macro stroke(style) %}
stroke="{{ style.colour }}" stroke-dasharray="{{ style.dashes }}" \
stroke-width="{{ 1 if style == OTHERS else 2.25 }}"{% endmacro %}
{% macro plot(it) %}
<figure{% if it.square %} class="square"{% endif %}><figcaption>{{ it.title }}</figcaption>
<div class="frame"><svg role="img" aria-label="{{ it.title }}" width="100%" height="100%">
{% for place, text in it.y.ticks() %}
<line class="grid" x2="100%" y1="{{ 100 - place }}%" y2="{{ 100 - place }}%"/>
<text x="-8" y="{{ 100 - place }}%" dy="4" text-anchor="end">{{ text }}</text>
{% endfor %}
{% for place, text in it.x.ticks() %}
<line class="grid upright" x1="{{ place }}%" x2="{{ place }}%" y2="100%"/>
<text x="{{ place }}%" y="100%" dy="18" text-anchor="middle">{{ text }}</text>
{% endfor %}
<text x="50%" y="100%" dy="36" text-anchor="middle">{{ it.x.title }}</text>
<svg viewBox="0 0 100 100" preserveAspectRatio="none">
{% for guide in it.guides %}<polyline class="guide" points="{{ it.path(guide) }}"/>{% endfor %}
{% for each in it.layers() %}
{% if each.shape == "area" %}
<polygon points="{{ it.path(each.points) }}" fill="{{ each.style.colour }}" opacity=".13"/>
{% endif %}
{% for x, low, high in each.spans %}
<polyline points="{{ it.path([(x, low), (x, high)]) }}" stroke="{{ each.style.colour }}"/>
{% endfor %}
{% if each.shape != "dots" %}
<polyline points="{{ it.path(each.points) }}" {{ stroke(each.style) }}/>
{% endif %}
{% endfor %}
</svg>
{% for each in it.layers() if "dots" in each.shape or each.points | length == 1 %}
{% for point in each.points %}{{ marker(each.style, *it.place(point)) }}{% endfor %}
{% endfor %}
{% for point, text in it.labels %}
{% set x, y = it.place(point) %}
{% set left = it.is_labelled_left(point) %}
<text class="label" x="{{ x }}%" y="{{ y }}%" dy="4" dx="{{ -9 if left else 9 }}"
 text-anchor="{{ 'end' if left else 'start' }}">{{ text }}</text>
{% endfor %}
</svg></div>
<ul class="keys">{% for each in it.keys() %}
<li><svg width="{{ 14 if each.shape == 'dots' else 28 }}" height="12" aria-hidden="true">
{% if each.shape != "dots" %}<line x2="28" y1="6" y2="6" {{ stroke(each.style) }}/>{% endif %}
{% if "dots" in each.shape or each.points | length == 1 %}{{ marker(each.style, 50, 50) }}
{% endif %}
</svg><span>{{ each.label }}</span></li>
{% endfor %}</ul></figure>
{% endmacro %}
{% macro heatmap(it) %}
<figure class="heat"><figcaption>{{ it.title }}</figcaption>
{% if it.is_written %}
{% set heads = it.heads() %}
<div class="scrolls"><table>
<tr><td></td>{% for head in heads %}<th scope="col">{{ head }}</th>{% endfor %}</tr>
{% for name in it.names %}
{% set row = loop.index0 %}
<tr><th scope="row" title="{{ name }}"><div><span>{{ name }}</span>
{% if heads[row] != name %}<small>{{ heads[row] }}</small>{% endif %}</div></th>
{% for text in it.texts[row] %}
<td style="{{ it.cell_style(it.shades[row][loop.index0]) }}">{{ text }}</td>
{% endfor %}</tr>
{% endfor %}
</table></div>
{% else %}
<div class="picture">{% set bands = it.bands() %}
{% if bands | selectattr(0) | list %}<div class="bands">{% for name, rows in bands %}
<div style="flex:{{ rows }}"><span>{{ name }}</span></div>{% endfor %}</div>{% endif %}
<img alt="{{ it.title }}" src="{{ it.picture() }}"></div>
{% endif %}
<p class="ramp">{{ it.scale[0] }}<span></span>{{ it.scale[1] }}</p></figure>
{% endmacro %}
{% macro gallery(it) %}
<div class="gallery{{ ' stacked' if it.captions | length > 1 else '' }}"><h3>{{ it.title }}</h3>
{% for pictures in it.images %}<div class="sample">
{% for group in it.grouped(pictures) %}<div>
{% for caption, picture in group %}
<figure><img alt="{{ caption }}" src="data:image/jpeg;base64,{{ picture }}">
<figcaption>{{ caption }}</figcaption></figure>
{% endfor %}</div>
{% endfor %}</div>
{% endfor %}</div>
{% endmacro %}
"""

TEMPLATES = {"page": PAGE, "tables": TABLES, "figures": FIGURES}
