<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="dethrone" tests="4" failures="2" errors="0" time="1.719">
  <testsuite name="Hunt of sample, seed 1" tests="4" failures="2" errors="0" skipped="0" time="1.719">
    <testcase classname="sample.hunt" name="converges-within" time="0.430">
    </testcase>
    <testcase classname="sample.hunt" name="elects-within" time="0.430">
    </testcase>
    <testcase classname="sample.hunt" name="no-lost-writes" time="0.430">
      <failure message="the final read on n3 lacks 2 acknowledged writes; the first is the value 2, which n2 acknowledged at 0.253 s">the final read on n3 lacks 2 acknowledged writes; the first is the value 2, which n2 acknowledged at 0.253 s

Again: dethrone hunt sample.toml --set &#39;flaw=skips-fsync&#39; --nemesis power-loss --jobs 1 --budget 10s --no-shrink --seed 1 --results hunt</failure>
    </testcase>
    <testcase classname="sample.hunt" name="one-leader-per-epoch" time="0.430">
      <failure message="shown in 1 run">shown in 1 run

Again: dethrone hunt sample.toml --set &#39;flaw=skips-fsync&#39; --nemesis power-loss --jobs 1 --budget 10s --no-shrink --seed 1 --results hunt</failure>
    </testcase>
  </testsuite>
</testsuites>
