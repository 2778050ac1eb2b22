//! The XML around the rows.

use super::cells::{MOST_PLACES, Style, escape};

const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";
const MAIN: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const PACKAGE: &str = "http://schemas.openxmlformats.org/package/2006";
const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const CONTENT: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml";
const WIDEST: u16 = 60;

pub const SHEET_END: &str = "</sheetData></worksheet>";

pub fn sheet_path(number: usize) -> String {
    format!("xl/worksheets/sheet{number}.xml")
}

/// `widths` are in characters.
pub fn sheet_start(widths: &[u16], has_header: bool) -> String {
    let mut xml = format!(r#"{DECLARATION}<worksheet xmlns="{MAIN}">"#);
    if has_header {
        xml += r#"<sheetViews><sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>"#;
    }
    let column = |(number, width): (u32, &u16)| {
        format!(
            r#"<col min="{number}" max="{number}" width="{}" customWidth="1"/>"#,
            width.saturating_add(3).clamp(9, WIDEST)
        )
    };
    if !widths.is_empty() {
        xml += &format!("<cols>{}</cols>", String::from_iter((1..).zip(widths).map(column)));
    }
    xml + "<sheetData>"
}

/// The path and content of each part but the sheets, which have these `names`.
pub fn all_others(names: &[String]) -> [(&'static str, String); 5] {
    let each = |part: &dyn Fn(usize, &String) -> String| {
        String::from_iter((1..).zip(names).map(|(number, name)| part(number, name)))
    };
    let relation = |id: &str, kind: &str, target: &str| {
        format!(r#"<Relationship Id="{id}" Type="{RELATIONS}/{kind}" Target="{target}"/>"#)
    };
    let relations = |all: String| {
        format!(r#"<Relationships xmlns="{PACKAGE}/relationships">{all}</Relationships>"#)
    };
    let kind = |path: &str, kind: &str| {
        format!(r#"<Override PartName="/{path}" ContentType="{CONTENT}.{kind}+xml"/>"#)
    };
    let kinds = each(&|number, _| kind(&sheet_path(number), "worksheet"))
        + &kind("xl/workbook.xml", "sheet.main")
        + &kind("xl/styles.xml", "styles");
    let sheets = each(&|number, name| {
        let mut escaped = Vec::new();
        escape(name, &mut escaped);
        format!(
            r#"<sheet name="{}" sheetId="{number}" r:id="rId{number}"/>"#,
            String::from_utf8_lossy(&escaped)
        )
    });
    let links = each(&|number, _| {
        relation(&format!("rId{number}"), "worksheet", &sheet_path(number)["xl/".len()..])
    });
    [
        (
            "[Content_Types].xml",
            format!(
                r#"<Types xmlns="{PACKAGE}/content-types"><Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/><Default Extension="xml" ContentType="application/xml"/>{kinds}</Types>"#
            ),
        ),
        ("_rels/.rels", relations(relation("rId1", "officeDocument", "xl/workbook.xml"))),
        ("xl/workbook.xml", format!(r#"<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}"><bookViews><workbookView/></bookViews><sheets>{sheets}</sheets></workbook>"#)),
        ("xl/_rels/workbook.xml.rels", relations(links + &relation("rId0", "styles", "styles.xml"))),
        ("xl/styles.xml", styles()),
    ]
    .map(|(path, xml)| (path, [DECLARATION, &xml].concat()))
}

fn styles() -> String {
    const FIRST_OWN_FORMAT: usize = 164;
    let times = [
        "yyyy-mm-dd",
        "yyyy-mm-dd hh:mm:ss",
        "yyyy-mm-dd hh:mm:ss.000",
        "hh:mm:ss",
        "hh:mm:ss.000",
    ]
    .map(String::from);
    let numbers = (0..=MOST_PLACES).map(|places| format!("{:.places$}", 0.0));
    let (mut formats, mut styles) = (Vec::new(), String::new());
    let style = |format, more| {
        format!(r#"<xf numFmtId="{format}" fillId="0" borderId="0" xfId="0" {more}/>"#)
    };
    styles.extend(
        [r#"fontId="0""#, r#"fontId="1" applyFont="1""#, r#"fontId="0" quotePrefix="1""#]
            .map(|more| style(0, more)),
    );
    for (id, code) in (FIRST_OWN_FORMAT..).zip(times.into_iter().chain(numbers)) {
        formats.push(format!(r#"<numFmt numFmtId="{id}" formatCode="{code}"/>"#));
        styles += &style(id, r#"fontId="0" applyNumberFormat="1""#);
    }
    let font = |weight| {
        format!(r#"<font>{weight}<sz val="11"/><name val="Calibri"/><family val="2"/></font>"#)
    };
    [
        format!(r#"<styleSheet xmlns="{MAIN}"><numFmts count="{}">{}</numFmts>"#, formats.len(), formats.concat()),
        format!(r#"<fonts count="2">{}{}</fonts>"#, font(""), font("<b/>")),
        r#"<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>"#.into(),
        r#"<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>"#.into(),
        r#"<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>"#.into(),
        format!(r#"<cellXfs count="{}">{styles}</cellXfs>"#, formats.len() + Style::Date as usize),
        r#"<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>"#.into(),
    ]
    .concat()
}
