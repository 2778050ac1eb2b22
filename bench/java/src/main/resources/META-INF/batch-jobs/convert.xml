<job id="convert" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
  <step id="work">
    <chunk item-count="1000">
      <reader ref="bench.Jberet$Reader"/>
      <processor ref="bench.Jberet$Mapper"/>
      <writer ref="bench.Jberet$Writer"/>
    </chunk>
  </step>
</job>
