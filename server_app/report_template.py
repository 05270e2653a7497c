"""The report's page. It is a Python file because Flower's app bundles drop HTML files."""

TEMPLATE = """\
{% macro grid(table) %}
<table>
<tr>{% for cell in table.header %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table>
{%- endmacro -%}
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>FedWild run: {{ summary.recipe }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 50rem; margin: 2rem auto;
       padding: 0 1rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #d9dee5; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
svg { width: 100%; max-width: 40rem; font-size: 12px; }
h2 { font-size: 1.15rem; margin-top: 2rem; }
.note { color: #556070; }
.key { margin-right: 1rem; white-space: nowrap; }
</style>
<h1>FedWild run: {{ summary.recipe }}</h1>
<p>{{ summary.sites | length }} sites trained for {{ summary.rounds }} rounds on
{{ summary.classes | length }} classes.</p>

<h2>Results on test images</h2>
{{ grid(domains) }}
<p class="note">Flagged images are those that the detector finds unlike the training sites' own.</p>

{% for chart in charts %}
<h2>{{ chart.title }}</h2>
<svg viewBox="-40 -10 {{ width + 60 }} {{ height + 45 }}" role="img" aria-label="{{ chart.title }}">
{% for share in (0, 0.5, 1) %}
<line x2="{{ width }}" y1="{{ height * share }}" y2="{{ height * share }}" stroke="#d9dee5"/>
<text x="-6" y="{{ height * share + 4 }}" text-anchor="end">
{{- "%.2f" | format(chart.top * (1 - share)) }}</text>
{% endfor %}
<text y="{{ height + 18 }}" text-anchor="middle">0</text>
<text x="{{ width / 2 }}" y="{{ height + 18 }}" text-anchor="middle">round</text>
<text x="{{ width }}" y="{{ height + 18 }}" text-anchor="middle">{{ last_round }}</text>
{% for curve in chart.curves %}
<polyline points="{{ curve.points }}" fill="none" stroke="{{ curve.colour }}" stroke-width="2"
{% if curve.dashed %}stroke-dasharray="5 4"{% endif %}/>
{% endfor %}
</svg>
<div>{% for curve in chart.curves if curve.label %}
<span class="key"><b style="color: {{ curve.colour }}">{{ "┅" if curve.dashed else "━" }}</b>
{{ curve.label }}</span>
{% endfor %}</div>
{% endfor %}

<h2>Sites</h2>
{{ grid(sites) }}
{% for remark in remarks %}<p class="note">{{ remark }}</p>{% endfor %}

{% if shift %}
<h2>Shift between sites</h2>
{{ grid(shift) }}
<p class="note">Maximum mean discrepancy between the sites' images, from their DP descriptors:
0 means alike. Noise alone can give 0.1 at 500 images a site, and 0.4 at 150, when epsilon is 1.</p>
{% endif %}

{% if summary.warnings %}
<h2>Warnings</h2>
<ul>{% for warning in summary.warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
{% endif %}
</html>
"""
