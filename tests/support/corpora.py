"""Writes small corpora in every supported format, and reads them back."""

import csv
import gzip
import io
import json
import tarfile
from xml.sax.saxutils import escape

from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.sources import synthetic

PAIRS = [
    ("Grüß Gott, Anna!", "Hello, Anna!"),
    ('"Komm", sagte er.', '"Come," he said.'),
    ("Salz & Pfeffer; <sonst> nichts", "Salt & pepper; <nothing> else"),
    ("Nein", "No"),
]
SWAPPED = [pair[::-1] for pair in PAIRS]
HEADED_ROWS = [("de", "en"), *PAIRS]
SYNTHETIC_PAIRS = list(synthetic.generate_pairs("valid", "de", "en"))


def open_corpus(directory, name, content, columns="", languages=("de", "en"), **settings):
    content = content if isinstance(content, bytes) else content.encode()
    (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    config = DataConfig(*languages, columns=columns, dir=str(directory), **settings)
    return ParallelText(name, config)


def read_corpus(*arguments, **settings):
    return list(open_corpus(*arguments, **settings))


def make_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def make_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def make_records(rows):
    header, *body = rows
    return [dict(zip(header, row, strict=True)) for row in body]


def make_jsonl(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def make_parquet(records, schema=None, **options):
    import pyarrow
    import pyarrow.parquet

    stream = io.BytesIO()
    table = pyarrow.Table.from_pylist(records, schema) if isinstance(records, list) else records
    pyarrow.parquet.write_table(table, stream, **options)
    return stream.getvalue()


def make_workbook(*sheets, titles=None):
    import openpyxl

    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(titles[index] if titles else f"Tab{index + 1}")
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


def make_tmx(pairs, codes=("de", "en"), attribute="xml:lang"):
    """The texts in `pairs` are XML."""
    units = (
        "".join(
            f'<tuv {attribute}="{code}"><seg>{text}</seg></tuv>'
            for code, text in zip(codes, pair, strict=True)
        )
        for pair in pairs
    )
    return "<tmx><body>\n" + "".join(f"<tu>{unit}</tu>\n" for unit in units) + "</body></tmx>"


def make_xliff_1(pairs, codes=("de", "en")):
    """The texts in `pairs` are XML."""
    units = "".join(
        f'<trans-unit id="{index}"><source>{source}</source><target>{target}</target></trans-unit>'
        for index, (source, target) in enumerate(pairs)
    )
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f'<file source-language="{codes[0]}" target-language="{codes[1]}">'
        f"<body><group>{units}</group></body></file></xliff>"
    )


def make_xliff_2(pairs, codes=("de", "en")):
    """The texts in `pairs` are XML."""
    segments = "<ignorable><source> </source></ignorable>".join(
        f"<segment><source>{source}</source><target>{target}</target></segment>"
        for source, target in pairs
    )
    return (
        '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" '
        f'srcLang="{codes[0]}" trgLang="{codes[1]}">'
        f'<file id="f"><unit id="u">{segments}</unit></file></xliff>'
    )


def make_wmt_xml(*documents, codes=("de", "en")):
    """Each document is a list of rows: a source, then its references. The texts are XML."""

    def make_side(index, texts):
        tag, code = ("ref", codes[1]) if index else ("src", codes[0])
        segments = "".join(f'<seg id="{n}">{text}</seg>' for n, text in enumerate(texts, 1))
        return f'<{tag} lang="{code}"><p>{segments}</p></{tag}>'

    sides = (enumerate(zip(*rows, strict=True)) for rows in documents)
    body = "".join(f"<doc>{''.join(make_side(*x) for x in side)}</doc>" for side in sides)
    return f"<dataset><collection>{body}</collection></dataset>"


def make_sgml(lines):
    segments = (f'<seg id="{index}">{line}</seg>' for index, line in enumerate(lines, 1))
    return ['<doc docid="1">', *segments, "</doc>"]


def make_tgz(members):
    """An archive of text files. `members` maps each name to its lines."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, lines in members.items():
            text = "".join(f"{line}\n" for line in lines).encode()
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


def escape_rows(rows):
    return [tuple(map(escape, row)) for row in rows]
