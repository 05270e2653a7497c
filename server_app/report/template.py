"""The report's HTML and its stylesheet."""

STYLESHEET = """
:root { --ink: #1c2430; --faint: #566070; --rule: #dde2e9; --wash: #f4f6f9; --mark: #0072b2; }
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact; }
body { font: 16px/1.5 system-ui, -apple-system, "Segoe UI", Roboto, Arial, sans-serif;
  color: var(--ink); background: #fff; max-width: 62rem; margin: 0 auto; padding: 2rem 1.25rem;
  overflow-wrap: anywhere; -webkit-text-size-adjust: 100%; }
h1 { font-size: 1.9rem; line-height: 1.2; margin: .1rem 0 .5rem; }
h2 { font-size: 1.3rem; margin: 0 0 .6rem; break-after: avoid; }
h3, figcaption { font-size: .9rem; font-weight: 600; margin: 0 0 .3rem; break-after: avoid; }
p { margin: .6rem 0; break-inside: avoid; }
ul { margin: .3rem 0; padding-left: 1.2rem; }
li + li { margin-top: .25rem; }
section { border-top: 1px solid var(--rule); margin-top: 2rem; padding-top: 1.4rem; }
section:first-child { margin-top: 1.2rem; }
p.plain, p.note, div.plain { max-width: 50rem; }
div.plain { font-size: .9rem; margin: 1rem 0; }
.unseen { --mark: #d55e00; }
.kind { color: var(--mark); font-size: .8rem; font-weight: 700; letter-spacing: .08em;
  text-transform: uppercase; margin: 0; }
.facts, .keys, nav { display: flex; flex-wrap: wrap; list-style: none; padding: 0; }
.facts { gap: .1rem .6rem; color: var(--faint); font-size: .9rem; margin: 0; }
.facts li, .keys li { margin: 0; }
.facts li:not(:last-child)::after { content: "·"; margin-left: .6rem; }
.lead { font-size: 1.2rem; line-height: 1.45; }
.note, footer, small, .faint { color: var(--faint); }
.note, footer { font-size: .875rem; }
footer { border-top: 1px solid var(--rule); margin-top: 2rem; padding-top: 1rem; }
.caution { background: #fff8e8; border-left: 4px solid #e69f00; border-radius: 0 6px 6px 0;
  padding: .7rem 1rem; margin: 1rem 0; font-size: .95rem; break-inside: avoid; }
dl { display: grid; grid-template-columns: 11.5rem 1fr; margin: 1rem 0; }
dt, dd { border-top: 1px solid var(--rule); margin: 0; padding: .5rem 0; break-inside: avoid; }
dt { font-weight: 600; padding-right: 1.2rem; }
nav { gap: .4rem; margin-top: 1.6rem; }
nav a { color: var(--mark); background: var(--wash); border-radius: 1rem; font-size: .85rem;
  padding: .25rem .75rem; text-decoration: none; }
nav a:hover { text-decoration: underline; }

.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr));
  gap: 0 2.5rem; align-items: start; }
.row > * { min-width: 0; }
.tiles { grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)); gap: .8rem; margin: 1rem 0;
  align-items: stretch; break-inside: avoid; }
.tile { background: var(--wash); border-top: 4px solid var(--mark); border-radius: 6px;
  padding: .7rem 1rem .8rem; display: grid; grid: subgrid / 1fr; grid-row: span 3; gap: 0; }
.tile h3 { color: var(--faint); margin: 0; }
.tile b { display: block; font-size: clamp(1.4rem, 3.6vw, 2rem); line-height: 1.25; }
.tile p { color: var(--faint); font-size: .85rem; margin: 0; }

.table, figure { margin: 1.1rem 0; position: relative; }
.scrolls { overflow-x: auto; background:
  linear-gradient(270deg, #fff 50%, #fff0) right / 2rem 100% no-repeat local,
  linear-gradient(270deg, #0003, #0000) right / .7rem 100% no-repeat scroll; }
table { border-collapse: collapse; width: 100%; font-size: .9rem;
  font-variant-numeric: tabular-nums; }
tr { break-inside: avoid; }
.table th { color: var(--faint); font-size: .8rem; font-weight: 600; text-align: left;
  vertical-align: bottom; overflow-wrap: break-word; max-width: 14rem; }
.table th, .table td { padding: .4rem .7rem; border-bottom: 1px solid var(--rule); }
.table tr > :first-child { padding-left: 0; }
.table tr > :last-child { padding-right: 0; }
.table .str, .table .ranged { text-align: right; }
td.ranged { line-height: 1.3; vertical-align: top; }
td.ranged small { display: block; }
td.str, td.ranged, td.bar, td.share > * { white-space: nowrap; }
td.share .about { white-space: normal; display: inline-block; }
td.name { min-width: 6.5rem; max-width: 26rem; line-height: 1.3; }
td.name small { display: block; }
td.share { width: 34%; min-width: 6rem; }
td.bar { min-width: 6rem; }
td.bar span { display: block; height: 5px; background: var(--mark); border-radius: 2px; }
.scale { display: block; position: relative; height: 10px; margin: 0 5px 1px;
  background: linear-gradient(var(--rule), var(--rule)) center / 100% 2px no-repeat; }
.scale > * { position: absolute; }
.scale s { top: 2px; height: 6px; background: var(--mark); opacity: .4; }
.scale i { top: 1px; width: 8px; height: 8px; margin-left: -4px; background: var(--mark);
  border-radius: 50%; }
.unseen .scale i { border-radius: 0; transform: rotate(45deg); }
.scale u { top: -2px; height: 14px; border-left: 1px solid var(--ink); }
.table input { position: absolute; bottom: 0; opacity: 0; }
.table label { display: inline-block; color: var(--mark); cursor: pointer; font-size: .875rem;
  padding: .4rem 0; text-decoration: underline; }
.table input:focus-visible ~ label { outline: 2px solid var(--mark); }
input:checked ~ label :first-child, input:not(:checked) ~ label :last-child { display: none; }
@media screen { input:not(:checked) ~ .scrolls .more { display: none; } }

figure { break-inside: avoid; }
.frame { height: 14rem; margin: 1rem 1.1rem 2.8rem 2.9rem; }
.square .frame { height: auto; aspect-ratio: 1; max-width: 20rem; }
svg { overflow: visible; }
.frame > svg { display: block; }
svg text { font-size: 12px; fill: var(--faint); }
svg .label { fill: var(--ink); stroke: #fff; stroke-width: 3px; paint-order: stroke; }
.grid { stroke: var(--rule); }
.grid.upright { stroke: #eef1f5; }
polyline { fill: none; stroke-linejoin: round; vector-effect: non-scaling-stroke; }
.guide { stroke: var(--ink); stroke-dasharray: 2 3; }
.marker { stroke: #fff; stroke-width: .75px; }
.keys { gap: .1rem 1.1rem; font-size: .85rem; margin: 0 0 0 2.9rem; }
.keys li { display: flex; align-items: center; gap: .4rem; }
.keys svg { flex: none; }

.heat table { width: auto; font-size: .78rem; overflow-wrap: normal; }
.heat td, .heat th { text-align: center; font-weight: 400; padding: 0 .15rem; height: 2rem; }
.heat td[style] { border: 1px solid #fff; width: 2.8rem; }
.heat th[scope=col] { color: var(--faint); }
.heat th div { display: flex; justify-content: end; gap: .4rem; max-width: 7.5rem;
  padding-right: .3rem; }
.heat th small { font-size: inherit; }
.heat th span, .bands span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.picture { display: flex; max-width: 28rem; margin-top: 1rem; }
.picture img { flex: 1; min-width: 0; aspect-ratio: 1; image-rendering: pixelated;
  border: 1px solid var(--rule); }
.bands { display: flex; flex-direction: column; width: 5.5rem; font-size: .78rem; line-height: 1; }
.bands div { position: relative; border-right: 3px solid var(--faint); margin: 0 3px 1px 0; }
.bands span { position: absolute; inset: calc(50% - .6em) .3rem auto 0; text-align: right;
  line-height: 1.2; }
.ramp { display: flex; align-items: center; gap: .5rem; color: var(--faint); font-size: .8rem; }
.ramp span { width: 6rem; height: .6rem; background: linear-gradient(90deg, #f6f9fd, #004a80); }

.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr));
  gap: .5rem 1.2rem; margin: 1.3rem 0; }
.legend { margin: 0; }
.legend i { flex: none; width: .9rem; height: .9rem; border: 1px solid var(--faint); }
.gallery h3 { grid-column: 1 / -1; margin: 0; }
.sample { break-inside: avoid; }
.sample > div { display: flex; gap: 3px; }
.sample figure { flex: 1; min-width: 0; margin: 0; }
.sample img { display: block; width: 100%; max-height: 16rem; object-fit: contain;
  background: var(--wash); }
.sample figcaption { color: var(--faint); font-size: .75rem; font-weight: 400; line-height: 1.25;
  margin: .1rem 0 .2rem; }
.stacked { grid-template-columns: 1fr; }
.stacked .sample { display: grid; grid-template-columns: repeat(auto-fill, minmax(5.6rem, 1fr));
  gap: .3rem 3px; }
.stacked .sample > div { flex-direction: column; }
.stacked figure { flex: none; }
.stacked figcaption { font-size: .7rem; }

@media screen and (min-width: 60rem) {
  section > .table td.name:first-child:nth-last-child(-n + 8) { min-width: 14rem; } }
@media screen and (max-width: 34rem) {
  body { padding: 1.2rem .9rem; }
  h1 { font-size: 1.5rem; }
  dl { display: block; }
  dd { border: 0; padding-top: 0; }
  .lead { font-size: 1.08rem; }
  .table th, .table td { padding: .4rem; }
  .table table { font-size: .82rem; }
  td.share small { display: block; line-height: 1.3; }
  td.share, td.bar, td.name { min-width: 4.2rem; }
  .tile:last-child:nth-child(odd) { grid-column: 1 / -1; }
  .heat table { font-size: .7rem; }
  .frame { height: 11.5rem; }
  .keys { margin-left: 0; }
}
@page { margin: 14mm; }
@media print {
  html { font-size: 12.5px; }
  body { font-size: 1rem; max-width: none; padding: 0; }
  nav, .table label, .table input { display: none; }
  .scrolls { overflow: visible; background: none; }
  .table th { overflow-wrap: anywhere; }
  td.share small { font-size: .7rem; }
  #settings td { padding-block: .1rem; }
  svg text { font-size: 10px; }
  .frame { margin-bottom: 44px; }
  h2 + .plain { break-after: avoid; }
  .note { break-before: avoid; }
}
"""


PAGE = """\
{% from "figures" import plot, heatmap, gallery %}
{% from "tables" import table %}
{% macro show(block) %}
{% if block | kind == "Text" %}
<p class="{{ block.tone }}">{{ block.text }}</p>
{% elif block | kind == "Bullets" %}
<div class="{{ block.tone }}">{% if block.title %}<h3>{{ block.title }}</h3>{% endif %}
<ul>{% for item in block.items %}<li>{{ item }}</li>{% endfor %}</ul></div>
{% elif block | kind == "Questions" %}
<dl>{% for question, answer in block.items %}<dt>{{ question }}</dt><dd>{{ answer }}</dd>
{% endfor %}</dl>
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
<i style="left:{{ [it.value, 0] | max | percent }}"></i></span></td>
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
{% elif cell | kind == "Ranged" %}
<td class="ranged">{{ cell.text }}<small>{{ cell.range }}</small></td>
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
