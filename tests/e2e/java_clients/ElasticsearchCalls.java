// Uses elasticsearch-java with the gateway as its only URL, and prints the results as JSON.
// Standard input has the options, as test_java_clients.py writes them.

import co.elastic.clients.elasticsearch.ElasticsearchClient;
import co.elastic.clients.elasticsearch._types.ElasticsearchException;
import co.elastic.clients.elasticsearch._types.FieldValue;
import co.elastic.clients.elasticsearch._types.Refresh;
import co.elastic.clients.elasticsearch._types.SortOrder;
import co.elastic.clients.elasticsearch._types.query_dsl.Query;
import co.elastic.clients.elasticsearch.core.BulkRequest;
import co.elastic.clients.elasticsearch.core.SearchRequest;
import co.elastic.clients.elasticsearch.core.search.Hit;
import co.elastic.clients.elasticsearch.core.search.ResponseBody;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.StringReader;
import java.util.*;
import java.util.function.Function;

public class ElasticsearchCalls {
  public record Document(String key, String text, String kind) {}

  public record Options(String url, String index, String text, boolean gzip, List<Document> documents) {}

  static List<?> listHits(ResponseBody<Document> response) {
    return response.hits().hits().stream()
        .map(hit -> List.of(hit.id(), hit.score(), hit.source(), hit.highlight()))
        .toList();
  }

  static void runCalls(Function<Options, ElasticsearchClient> createClient) throws Exception {
    var mapper = new ObjectMapper();
    var options = mapper.readValue(System.in, Options.class);
    var index = options.index();
    var query = Query.of(q -> q.match(m -> m.field("text").query(options.text())));
    var results = new HashMap<String, Object>();
    try (var client = createClient.apply(options)) {
      client.index(i -> i.index(index).id("d0").document(options.documents().get(0)));
      var bulk = new BulkRequest.Builder().index(index).refresh(Refresh.True);
      for (var document : options.documents().subList(1, options.documents().size())) {
        bulk.operations(o -> o.index(i -> i.id(document.key()).document(document)));
      }
      results.put("bulk_errors", client.bulk(bulk.build()).errors());
      results.put("get", client.get(g -> g.index(index).id("d0"), Document.class).source());

      var search = client.search(
          s -> s.index(index).query(query)
              .highlight(h -> h.withJson(new StringReader("{\"fields\": {\"text\": {}}}")))
              .aggregations("kinds", a -> a.terms(t -> t.field("kind.keyword"))),
          Document.class);
      results.put("search", listHits(search));
      results.put("total", search.hits().total().value());
      var kinds = new HashMap<String, Long>();
      for (var bucket : search.aggregations().get("kinds").sterms().buckets().array()) {
        kinds.put(bucket.key().stringValue(), bucket.docCount());
      }
      results.put("kinds", kinds);

      var items = client.msearch(
          m -> m.searches(s -> s.header(h -> h.index(index)).body(b -> b.query(query)))
              .searches(s -> s.header(h -> h.index(index + "-absent")).body(b -> b.query(query))),
          Document.class).responses();
      results.put("msearch", listHits(items.get(0).result()));
      results.put("msearch_error", items.get(1).failure().error().type());

      var scrolled = new ArrayList<String>();
      ResponseBody<Document> page = client.search(
          s -> s.index(index).query(query).size(40).scroll(t -> t.time("1m")), Document.class);
      while (!page.hits().hits().isEmpty()) {
        page.hits().hits().stream().map(Hit::id).forEach(scrolled::add);
        var scrollId = page.scrollId();
        page = client.scroll(s -> s.scrollId(scrollId).scroll(t -> t.time("1m")), Document.class);
      }
      var lastScrollId = page.scrollId();
      results.put("scroll", scrolled);
      results.put("scroll_cleared", client.clearScroll(c -> c.scrollId(lastScrollId)).succeeded());

      var paged = new ArrayList<String>();
      var cursor = List.<FieldValue>of();
      while (paged.size() <= options.documents().size()) {
        var request = new SearchRequest.Builder()
            .index(index).query(query).size(20)
            .sort(s -> s.score(o -> o.order(SortOrder.Desc)))
            .sort(s -> s.field(f -> f.field("key.keyword")));
        if (!cursor.isEmpty()) request.searchAfter(cursor);
        var hits = client.search(request.build(), Document.class).hits().hits();
        if (hits.isEmpty()) break;
        hits.stream().map(Hit::id).forEach(paged::add);
        cursor = hits.get(hits.size() - 1).sort();
      }
      results.put("search_after", paged);

      try {
        client.search(s -> s.index(index + "-absent").query(query), Document.class);
      } catch (ElasticsearchException error) {
        results.put("error", List.of(error.status(), error.error().type()));
      }
    }
    System.out.println(mapper.writeValueAsString(results));
  }
}
