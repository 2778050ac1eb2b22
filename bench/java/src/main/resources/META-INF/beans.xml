<beans xmlns="https://jakarta.ee/xml/ns/jakartaee" bean-discovery-mode="all"/>
