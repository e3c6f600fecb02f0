<?xml version="1.0" encoding="UTF-8"?>
{# Each case is [name, element or none, message, entry or none]. With --expect, only that decides, as for the exit code. #}
{% set all = namespace(suites=[], cases=[]) %}
{% for digest in digests %}
{% set suite = namespace(cases=[]) %}
{% set elements = {"passed": none, "violated": "failure", "inconclusive": "error"} %}
{% if digest.expectation %}
{% set suite.cases = [[digest.expectation.name ~ " is violated", elements[digest.outcome], digest.expectation.message, none]] %}
{% endif %}
{% for entry in digest.properties if entry.promised and not (digest.expectation and digest.expectation.name == entry.name) %}
{% set element = "skipped" if digest.expectation and entry.verdict != "passed" else elements[entry.verdict] %}
{% set suite.cases = suite.cases + [[entry.name, element, entry.episodes[0].summary if entry.episodes else entry.reason, entry]] %}
{% endfor %}
{% if digest.doubt and digest.outcome != "passed" %}
{% set suite.cases = [["the run", "error", digest.doubt, none]] + suite.cases %}
{% endif %}
{% set all.suites = all.suites + [[digest, classes[loop.index0], suite.cases]] %}
{% set all.cases = all.cases + suite.cases %}
{% endfor %}
{% macro count(cases, element) %}{{ cases | selectattr("1", "eq", element) | list | length }}{% endmacro %}
{% macro counts(cases) %}tests="{{ cases | length }}" failures="{{ count(cases, "failure") }}" errors="{{ count(cases, "error") }}"{% endmacro %}
<testsuites name="dethrone" {{ counts(all.cases) | safe }} time="{{ "%.3f" | format(digests | map(attribute="seconds") | sum) }}">
{% for digest, class, cases in all.suites %}
  <testsuite name="{{ digest.title }}" {{ counts(cases) | safe }} skipped="{{ count(cases, "skipped") }}" time="{{ "%.3f" | format(digest.seconds) }}">
{% for name, element, message, entry in cases %}
    <testcase classname="{{ class }}" name="{{ name }}" time="{{ "%.3f" | format(digest.seconds / cases | length) }}">
{% if element %}
      <{{ element }} message="{{ message }}">{{ message }}
{% for one in (entry.episodes[:3] if entry else []) %}

{% for sentence in one.story %}
{{ sentence.at }}  {{ sentence.text }}
{% endfor %}
{% for node, log in one.logs %}
The last lines from {{ node }}:
{% for line in log %}
  | {{ line }}
{% endfor %}
{% endfor %}
Proof: history lines {{ one.lines | join(", ") }}
{% endfor %}

Again: {{ digest.command }}</{{ element }}>
{% endif %}
    </testcase>
{% endfor %}
  </testsuite>
{% endfor %}
</testsuites>
