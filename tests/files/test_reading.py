import gzip

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ctxnet import read_table, read_tables, shared_samples
from ctxnet.cohort.design import Design
from ctxnet.cohort.tables import as_table

CLEAN = "sample,TP53,NAN,7157\n007,1.5,2,NA\nNA,-0.25,3,4\nZoë,1e3,0,5\n"
TABLE = pd.DataFrame(
    [[1.5, 2.0, np.nan], [-0.25, 3, 4], [1000, 0, 5]],
    pd.Index(["007", "NA", "Zoë"], name="sample"),
    ["TP53", "NAN", "7157"],
)
TURNED = "\t007\tNA\tZoë\nTP53\t1.5\t-0.25\t1000\nNAN\t2\t3\t0\n7157\t\t4\t5\n"
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "titles": "My cohort,,,\nExported 1 May\n\n" + CLEAN.replace("\nNA", "\n,,,\n\nNA") + "End of table\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "write.csv": '"","TP53","NAN","7157"\n"007",1.5,2,NA\n"NA",-0.25,3,4\n"Zoë",1000,0,5\n',
    "write.table": '"TP53" "NAN" "7157"\n"007" 1.5 2 NA\n"NA" -0.25 3 4\n"Zoë" 1000 0 5\n',
    "row numbers": ",sample,TP53,NAN,7157\n0,007,1.5,2,[Not Available]\n1,NA,-0.25,3,4\n2,Zoë,1e3,0,5\n",
    "thousands and a total": CLEAN.replace("1e3", '"1,000"').replace("-", "\N{MINUS SIGN}") + "Total,9,9,9\n",
    "numpy": "# " + CLEAN,
    "xena": "sample" + TURNED,
    "geo": '!Series_title\t"a"\n!Sample_title\t"a"\t"b"\t"c"\n!table_begin\n"ID_REF"' + TURNED + "!table_end\n",
    "cbioportal": "#v1\nHugo_Symbol\tEntrez_Gene_Id\t007\tNA\tZoë\n"
    "TP53\t1\t1.5\t-0.25\t1000\nNAN\t2\t2\t3\t0\n\t7157\tNA\t4\t5\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(saved, form):
    pd.testing.assert_frame_equal(read_table(saved(FORMS[form])), TABLE)


def test_other_formats(saved, tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        TABLE.to_excel(book, sheet_name="genes", startrow=2, startcol=1)
        TABLE.T.to_excel(book, sheet_name="turned")
    for source in (saved(gzip.compress(CLEAN.encode()), "a.csv.gz"), "a.parquet", "a.xlsx#genes", "a.xlsx#turned"):
        pd.testing.assert_frame_equal(read_table(tmp_path / source), TABLE, check_dtype=False)
    with pytest.raises(ValueError, match="'genes', 'turned'"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_anndata_and_mudata(tmp_path):
    cells = anndata.AnnData(TABLE.fillna(0), obs=pd.DataFrame({"type": list("aab")}, TABLE.index))
    cells.layers["counts"] = sparse.csr_matrix(2 * cells.X)
    cells.write(tmp_path / "a.h5ad")
    mudata.MuData({"rna": cells, "protein": cells[:, :1].copy()}).write(tmp_path / "a.h5mu")
    for source in ("a.h5ad#", "a.h5mu#rna/"):
        dense, layer, obs = read_tables(f"{tmp_path}/{source}{part}" for part in ("X", "counts", "obs"))
        pd.testing.assert_frame_equal(dense, TABLE.fillna(0))
        assert (
            sparse.issparse(layer.values)
            and layer.frame().eq(2 * dense).all(axis=None)
            and obs["type"].tolist() == list("aab")
        )


def test_clinical_tables(saved):
    table = read_table(
        saved(
            "#Patient\tSample\tStatus\tSmoker\tSite\n#1\t1\t1\t1\t1\n"
            "PATIENT_ID\tSAMPLE_ID\tOS_STATUS\tSMOKER\tSITE\n"
            "p1\t01\t1:DECEASED\tYes\tLung\np1\t02\t0:LIVING\tFALSE\tlung \n"
            "p2\t03\t[Not Available]\tno\t[Not Applicable]\n"
        )
    )
    expected = {
        "PATIENT_ID": ["p1", "p1", "p2"],
        "OS_STATUS": [1, 0, np.nan],
        "SMOKER": [1.0, 0, 0],
        "SITE": ["Lung", "Lung", np.nan],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, pd.Index(["01", "02", "03"], name="sample")))


def test_a_maf_is_a_binary_table_that_keeps_samples_with_only_silent_changes(saved):
    rows = [
        "#version 2.4",
        "Hugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode",
        "TP53\tMissense_Mutation\ta",
    ]
    table = read_table(
        saved("\n".join([*rows, "TP53\tNonsense_Mutation\ta", "KRAS\tSilent\tb", "NAN\tSplice_Site\tc"]))
    )
    assert table.to_dict("index") == {
        "a": {"NAN": 0, "TP53": 1},
        "b": {"NAN": 0, "TP53": 0},
        "c": {"NAN": 1, "TP53": 0},
    }


def test_orientation_follows_shared_names_or_is_asked_for(saved):
    turned, context = saved(",b,a,c\ng1,1,2,3\ng2,4,5,6\n"), saved("id,age,sex\na,1,f\nb,2,m\n", "context.csv")
    joined = shared_samples(dict(zip("XC", read_tables([turned, context]))))
    assert joined["X"].loc["a"].tolist() == [2, 5] and joined["C"].index.tolist() == ["b", "a"]
    with pytest.raises(ValueError, match="--samples-in"):
        read_table(turned)
    assert read_table(turned, "columns").shape == (3, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "007,1,2,3\n", "repeats the sample '007'"),
        (CLEAN.replace("NAN", "TP53"), "repeats the feature 'TP53'"),
        (CLEAN + "cut,1", "starts 'cut,1' has 2 cells"),
        (CLEAN.replace("-0.25", "oops"), "column 'TP53' holds 'oops' for sample 'NA'"),
        (CLEAN.partition("\n")[2], "no header"),
        ("sample\ta\ns1\t1,234\ns2\t5\n", "thousands"),
        (CLEAN.replace("NAN", "2-Sep"), "made dates"),
        ("", "not a table"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged"),
        ("," * 3_000_000 + "a", "limit"),
    ],
    ids=range(10),
)
def test_bad_tables_name_the_file_and_the_cause(saved, content, message):
    path = saved(content, "bad.csv.gz" if isinstance(content, bytes) else "bad.csv")
    with pytest.raises(ValueError, match=rf"bad\.csv.*{message}"):
        as_table(read_table(path), str(path))


@pytest.mark.parametrize(
    ("other", "hint"), [("TCGA.AB.0001", "'.' for '-'"), ("TCGA-AB-0001-01", "12 characters")]
)
def test_barcodes_that_nearly_match_get_a_hint(other, hint):
    with pytest.raises(ValueError, match=hint):
        shared_samples({name: pd.DataFrame(index=[name]) for name in ("TCGA-AB-0001", other)})


def test_a_numeric_identifier_is_refused_as_context():
    with pytest.raises(ValueError, match="identifier"):
        Design.fit(pd.DataFrame({"patient_id": range(50)}), "C", named=True)


@given(st.integers(0, 2**32), st.sampled_from(",\t;"), st.booleans())
def test_any_matrix_survives_being_cut_into_chunks(tmp_path_factory, seed, separator, turned):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("chunks") / "table.txt"
    table = pd.DataFrame(rng.normal(size=(90, 70)), [f"TCGA-{k}" for k in range(90)]).add_prefix("g")
    table = table.mask(rng.random(table.shape) < 0.05).rename_axis("sample")
    (table.T if turned else table).to_csv(path, sep=separator, decimal="," if separator == ";" else ".")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctxnet.cohort.reading.delimited._CHUNK", 5000)
        pd.testing.assert_frame_equal(read_table(path), table)


def test_shared_genes_are_not_taken_for_samples(saved):
    files = [saved(f"sample,IL6,TNF\n{name}1,1,2\n{name}2,3,4\n", f"{name}.csv") for name in "ab"]
    assert read_tables(files, "rows")[1].index.tolist() == ["b1", "b2"]
    with pytest.raises(ValueError, match="--samples-in"):
        read_tables(files)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",patient_id,x\n0,17,1\n1,12,2\n", {"17": {"x": 1}, "12": {"x": 2}}),
        ("barcode,sample\nc1,P1\nc2,P1\n", {"c1": {"sample": "P1"}, "c2": {"sample": "P1"}}),
        ("#SampleID\tsite\nS1\tgut\nS2\tskin\n", {"S1": {"site": "gut"}, "S2": {"site": "skin"}}),
        ("sample,ER\nS1,+\nS2,-\n", {"S1": {"ER": "+"}, "S2": {"ER": "-"}}),
    ],
)
def test_the_right_column_names_the_samples(saved, content, expected):
    assert read_table(saved(content), "rows").to_dict("index") == expected


def test_doubtful_cells_are_never_guessed(saved):
    with pytest.raises(ValueError, match="no header"):
        read_table(saved("S1,train\nS2,train\nS3,test\n"))
    late = "sample;x\n" + "".join(f"s{k};{k}\n" for k in range(60)) + "last;1,250\n"
    with pytest.raises(ValueError, match="'1,250'"):
        as_table(read_table(saved(late)), "table")


def test_categories_keep_their_meaning_in_a_later_file(saved):
    first = read_table(saved("sample,smoker,sex\na,yes,Male\nb,no,Female\nc,former,Male\n"))
    design, later = (
        Design.fit(first, "C", named=True),
        read_table(saved("sample,smoker,sex\nx,Yes,MALE\ny,no,female\n")),
    )
    np.testing.assert_array_equal(design.transform(later), design.transform(first[:2]))
