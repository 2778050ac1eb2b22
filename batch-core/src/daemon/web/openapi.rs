//! The API's description, in OpenAPI 3.1.

use serde_json::{Map, Value, json};

use super::api::Endpoint;

/// Each object's fields as `name:type`. After `?`, a field may be null or left out.
const OBJECTS: [(&str, &str); 20] = [
    (
        "Job",
        "name:string help:string parameters:[Parameter] schedule:Schedule? last_run:Run? ticks:Ticks?",
    ),
    (
        "Parameter",
        "name:string help:string kind:text|path|bool|number|choice|json|secret choices:[string] \
      list:boolean required:boolean identifying:boolean default:any? env:string?",
    ),
    ("Schedule", "cron:string timezone:string? missed:latest|all|skip parameter:string?"),
    ("Ticks", "next:time? missed:integer last_missed:time? last_request:integer?"),
    ("Graph", "steps:[string] tree:string mermaid:string dot:string"),
    ("Submission", "job:string params:object? options:Options?"),
    (
        "Options",
        "again:boolean? ok_if_completed:boolean? force:boolean? until:string? \
      chunk_size:integer? threads:integer? skip_limit:integer? memory:string?",
    ),
    (
        "Request",
        "number:integer job:string params:object again:boolean resumes:boolean tick:time? \
      state:QUEUED|RUNNING|COMPLETED|FAILED|STOPPED|REFUSED|CANCELLED run:integer? exit_code:integer? \
      reason:string? submitted:time started:time? ended:time?",
    ),
    (
        "Run",
        "id:integer job:string status:status exit_status:string exit_code:integer? held:boolean \
      params:object value:any? error:string? started:time ended:time? executions:[Execution] steps:[Step] \
      interventions:[Intervention]",
    ),
    (
        "Execution",
        "number:integer status:status started:time ended:time? error:string? host:string? params:object?",
    ),
    (
        "Step",
        "name:string status:status read:integer written:integer filtered:integer skipped:integer \
      read_skips:integer process_skips:integer write_skips:integer commits:integer rollbacks:integer \
      retries:integer counters:object progress:Progress? phase:string? \
      value:any? error:string? executions:[Execution]",
    ),
    ("Progress", "done:integer total:integer"),
    ("Intervention", "at:time action:string"),
    ("Reject", "step:string phase:read|process|write position:string error:string raw:string?"),
    ("Redo", "step:string only:boolean? force:boolean? dry_run:boolean?"),
    ("Skip", "step:string value:any? force:boolean? dry_run:boolean?"),
    ("Change", "id:integer change:string applied:boolean"),
    ("Retention", "older_than_seconds:integer? keep:integer?"),
    ("Removed", "removed:integer"),
    ("Error", "error:string"),
];

fn schema(name: &str) -> Value {
    if let Some(inner) = name.strip_suffix('?') {
        return json!({ "anyOf": [schema(inner), { "type": "null" }] });
    } else if let Some(item) = name.strip_prefix('[') {
        return json!({ "type": "array", "items": schema(item.trim_end_matches(']')) });
    } else if let Some(item) = name.strip_prefix("Page<") {
        return object(&format!("items:[{}] next:integer?", item.trim_end_matches('>')));
    }
    match name {
        "any" => json!({}),
        "time" => json!({ "type": "string", "format": "date-time" }),
        "status" => schema("STARTED|STOPPING|STOPPED|FAILED|CRASHED|COMPLETED|ABANDONED"),
        "string" | "integer" | "boolean" | "object" => json!({ "type": name }),
        _ if name.contains('|') => {
            json!({ "type": "string", "enum": name.split('|').collect::<Vec<_>>() })
        }
        _ => json!({ "$ref": format!("#/components/schemas/{name}") }),
    }
}

fn object(fields: &str) -> Value {
    let fields = || fields.split_whitespace().filter_map(|field| field.split_once(':'));
    let required: Vec<_> =
        fields().filter(|(_, ty)| !ty.ends_with('?')).map(|(name, _)| name).collect();
    let properties: Value = fields().map(|(name, ty)| (name, schema(ty))).collect();
    json!({ "type": "object", "properties": properties, "required": required })
}

fn content(name: &str) -> Value {
    match name {
        "bytes" => json!({ "application/octet-stream": {} }),
        _ => json!({ "application/json": { "schema": schema(name) } }),
    }
}

fn parameter(name: &str, place: &str) -> Value {
    let (ty, description) = match name {
        "id" => ("integer", "The run's id"),
        "number" => ("integer", "The request's number"),
        "cursor" => ("integer", "The `next` of the page before"),
        "limit" => ("integer", "Items in a page: 50 by default, 1,000 at most"),
        "status" => ("status", "Only runs with this status"),
        "step" => ("string", "Only this step's"),
        "file" => ("string", "Only those from this input file"),
        _ => ("string", "A job's name"),
    };
    json!({ "name": name, "in": place, "required": place == "path", "description": description, "schema": schema(ty) })
}

fn operation(endpoint: &Endpoint) -> Value {
    let in_path = endpoint.path.split(['{', '}']).nth(1).map(|name| parameter(name, "path"));
    let in_query = endpoint.query.iter().map(|name| parameter(name, "query"));
    let errors = "400 bad input, 401 no token, 403 another site, 404 not found, 409 not in this state, \
                  413 too large, 429 the queue is full, 503 the store does not answer";
    let mut operation = json!({
        "summary": endpoint.summary,
        "parameters": in_path.into_iter().chain(in_query).collect::<Vec<_>>(),
        "responses": {
            "200": { "description": "Done", "content": content(endpoint.answer) },
            "default": { "description": errors, "content": content("Error") },
        },
    });
    if let Some(body) = endpoint.body {
        operation["requestBody"] = json!({ "content": content(body) });
    }
    operation
}

pub fn document(endpoints: &[Endpoint]) -> Value {
    let mut paths = Value::Object(Map::new());
    for endpoint in endpoints {
        paths[endpoint.path][endpoint.method.as_str().to_lowercase()] = operation(endpoint);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "batch-core daemon", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": OBJECTS.iter().map(|(name, fields)| (*name, object(fields))).collect::<Value>(),
        },
    })
}
